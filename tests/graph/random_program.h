#pragma once

#include <brim/brim.h>

namespace brim::testing {

/// A function of images and weights, made up from a seed: pads, slices, broadcasts, reductions, convolutions, pools,
/// norms and casts, with values that are used several times, and several outputs.
class RandomProgram {
 public:
  explicit RandomProgram(uint32_t seed, Device device = {});

  Tensors operator()(const Tensors& images) const;

  const Tensors& images() const { return images_; }
  const Tensors& weights() const { return weights_; }
  /// The documented tolerance of the coarsest dtype that it passes through.
  double tolerance() const { return tolerance_; }

  /// The outputs of `function`, which is this or stands for it, and with `gradients` those of images and weights.
  Tensors results(const std::function<Tensors(const Tensors&)>& function, bool gradients) const;

 private:
  class Builder;

  uint32_t seed_;
  Device device_;
  Tensors images_;
  // The first call, which the constructor makes, fills these.
  mutable Tensors weights_;
  mutable double tolerance_ = 1e-4;
};

/// The largest difference, as a share of the largest magnitude in `expected` or of `least_scale`, whichever is more.
double relative_error(const Tensor& actual, const Tensor& expected, double least_scale = 0);
/// The same for the worst of a program's results, with the least scale that the docs give a gradient. None is under
/// 1, the scale of the images, since a result may be a slice of zeros that bears the rounding of its neighbours.
double worst_error(const Tensors& actual, const Tensors& expected);

}  // namespace brim::testing
