#pragma once

#include "brim/nn/support/function_layer.h"
#include "brim/nn/support/per_axis.h"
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

/// From (..., channels * factor^2, height, width) to (..., channels, height * factor, width * factor).
Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& x, int64_t downscale_factor);

struct UnfoldOptions {
  Sizes dilation = 1;
  Sizes padding = 0;
  Sizes stride = 1;
};

/// The windows of (batch, channels, height, width) as columns: (batch, channels * taps, windows).
Tensor unfold(const Tensor& x, const Sizes& kernel_size, const UnfoldOptions& options = {});
/// Adds such columns up in their places.
Tensor fold(const Tensor& x, const PerAxis<Dim>& output_size, const Sizes& kernel_size,
            const UnfoldOptions& options = {});

/// `nn::Upsample({.scale_factor = 2})`
struct Upsample : detail::FunctionLayer {
  explicit Upsample(const InterpolateOptions& options);
};
/// Merges the axes from `start_dim` to `end_dim`: by default all but the batch axis.
struct Flatten : detail::FunctionLayer {
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1);
};
struct Unflatten : detail::FunctionLayer {
  Unflatten(int64_t dim, const Ints& unflattened_size);
};
struct PixelShuffle : detail::FunctionLayer {
  explicit PixelShuffle(int64_t upscale_factor);
};
struct PixelUnshuffle : detail::FunctionLayer {
  explicit PixelUnshuffle(int64_t downscale_factor);
};
struct Unfold : detail::FunctionLayer {
  explicit Unfold(const Sizes& kernel_size, const UnfoldOptions& options = {});
};
struct Fold : detail::FunctionLayer {
  Fold(const Sizes& output_size, const Sizes& kernel_size, const UnfoldOptions& options = {});
};

}  // namespace brim::nn
