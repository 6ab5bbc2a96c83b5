#pragma once

#include "brim/framework/tensor.h"

namespace brim {

/// Each list has one entry for all spatial axes, or one for each.
struct ConvOptions {
  Ints stride{1};
  /// Zeros on both sides. It may also hold a (before, after) pair for each spatial axis.
  Ints padding{0};
  Ints dilation{1};
  int64_t groups = 1;
  /// For `conv_transpose` only: how much longer its result is at the far end.
  Ints output_padding{0};
};

// `x` is (batch, channels, spatial...) with 1 to 3 spatial axes, and `bias` is (output channels).

/// `weight` is (output channels, input channels / groups, kernel...).
Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
/// The gradient of `convolution` for its input. `weight` is (input channels, output channels / groups, kernel...).
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

}  // namespace brim
