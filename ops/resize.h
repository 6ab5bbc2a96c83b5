#pragma once

#include <vector>

#include "brim/framework/tensor.h"

namespace brim {

/// `linear` is bilinear on two spatial axes and trilinear on three, and likewise `cubic`.
enum class ResizeMode : uint8_t { nearest, linear, cubic };

struct ResizeOptions {
  ResizeMode mode = ResizeMode::nearest;
  /// For `linear` and `cubic`: lines up the centres of the corner elements, and not their outer edges.
  bool align_corners = false;
  /// For `linear` and `cubic`: Pillow's filters, which widen as an axis shrinks, so that every element counts.
  bool antialias = false;
};

// These take (batch, channel, spatial...) and match PyTorch's `interpolate`.
// A list has one entry for all spatial axes, or one for each.

Tensor resize(const Tensor& x, const Shape& spatial_sizes, const ResizeOptions& options = {});
/// Each size becomes floor(size * factor).
Tensor rescale(const Tensor& x, const std::vector<double>& scale_factors, const ResizeOptions& options = {});

}  // namespace brim
