#pragma once

#include "brim/framework/tensor.h"
#include "brim/ops/resize.h"

namespace brim::nn {

/// What lies outside the image.
enum class GridPadding : uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  ResizeMode mode = ResizeMode::linear;
  GridPadding padding_mode = GridPadding::zeros;
  /// -1 and 1 are the centres of the corner pixels, and otherwise their outer edges.
  bool align_corners = false;
};

/// Reads (batch, channels, spatial...) at the points of `grid`, which is (batch, any sizes..., spatial axes). A point
/// names the last axis first, and has coordinates from -1 to 1.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid of an image of shape `size` under the maps `theta`, which are (batch, axes, axes + 1).
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace brim::nn
