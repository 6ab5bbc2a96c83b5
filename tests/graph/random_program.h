#pragma once

#include <brim/brim.h>

namespace brim::testing {

/// A function of images and weights, made up from a seed: pads, slices, broadcasts, reductions, convolutions, pools,
/// norms and casts, with values that are used several times, and several outputs. With `has_control`, also loops,
/// branches and masks.
class RandomProgram {
 public:
  explicit RandomProgram(uint32_t seed, Device device = {}, bool has_control = true);

  Tensors operator()(const Tensors& images) const;

  const Tensors& images() const { return images_; }
  const Tensors& weights() const { return weights_; }

  /// The outputs of `function`, which is this or stands for it, and with `gradients` those of images and weights.
  Tensors results(const std::function<Tensors(const Tensors&)>& function, bool gradients) const;
  /// The worst `relative_error` among such results, as a multiple of the documented tolerance for that result's dtype,
  /// and with the least scale that the docs give a gradient. No scale is under 1, that of the images, since a result
  /// may be a sum that cancels.
  double worst_error(const Tensors& actual, const Tensors& expected) const;

 private:
  class Builder;

  uint32_t seed_;
  Device device_;
  bool has_control_;
  Tensors images_;
  // The first call, which the constructor makes, fills these.
  mutable Tensors weights_;
  mutable size_t outputs_ = 0;
};

/// The largest difference, as a share of the largest magnitude in `expected` or of `min_scale`, whichever is more.
double relative_error(const Tensor& actual, const Tensor& expected, double min_scale = 0);

}  // namespace brim::testing
