#pragma once

#include "brim/framework/tensor.h"

namespace brim {

/// Each list has one entry for all spatial axes, or one for each.
struct PoolOptions {
  Ints kernel_size;
  /// If empty, the kernel size.
  Ints stride = {};
  Ints padding{0};
  Ints dilation{1};
  /// Keeps a last window that runs over the edge.
  bool ceil_mode = false;
};

/// `x` is (batch, channels, spatial...) with 1 to 3 spatial axes. NaN wins, and the first of equals takes the gradient.
Tensor max_pool(const Tensor& x, const PoolOptions& options);

}  // namespace brim
