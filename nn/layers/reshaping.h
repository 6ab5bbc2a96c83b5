#pragma once

#include "brim/nn/layers/per_axis.h"
#include "brim/nn/module.h"
#include "brim/ops/resize.h"
#include "brim/ops/shape.h"

namespace brim::nn {

/// Give either `size` or `scale_factor`.
struct InterpolateOptions {
  PerAxis<Dim> size = {};
  PerAxis<double> scale_factor = {};
  ResizeMode mode = ResizeMode::nearest;
  bool align_corners = false;
  bool antialias = false;
};

/// Resizes the spatial axes of `x`, which is (batch, channels, spatial...).
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// `nn::Upsample({.scale_factor = 2})`
class Upsample : public Module {
 public:
  explicit Upsample(InterpolateOptions options);

  Tensor forward(const Tensor& x) const override { return interpolate(x, options_); }
  std::string extra_repr() const override;

 private:
  InterpolateOptions options_;
};

/// Merges the axes from `start_dim` to `end_dim`: by default all but the batch axis.
class Flatten : public Module {
 public:
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}

  Tensor forward(const Tensor& x) const override { return flatten(x, start_dim_, end_dim_); }
  std::string extra_repr() const override;

 private:
  int64_t start_dim_;
  int64_t end_dim_;
};

}  // namespace brim::nn
