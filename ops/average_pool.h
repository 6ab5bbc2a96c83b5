#pragma once

#include "brim/framework/tensor.h"

namespace brim {

// These take (batch, channel, spatial...) with one to three spatial axes, and match PyTorch.
// A list has one entry for all spatial axes, or one for each.

struct AveragePoolOptions {
  Ints kernel_size;
  /// By default the kernel size.
  Ints stride = {};
  Ints padding{0};
  /// Keeps a last window that hangs over the end.
  bool ceil_mode = false;
  /// Counts the padding in the divisor.
  bool count_include_pad = true;
};

Tensor avg_pool(const Tensor& x, const AveragePoolOptions& options);

/// Averages over windows that are as even as `output_sizes` allows.
Tensor adaptive_avg_pool(const Tensor& x, const Shape& output_sizes);

}  // namespace brim
