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

struct Pooled {
  Tensor output;
  /// Each maximum's row-major position among the spatial axes, as int64.
  Tensor indices;
};

Pooled max_pool_with_indices(const Tensor& x, const PoolOptions& options);
/// Over windows that are as even as `output_sizes` allows.
Pooled adaptive_max_pool(const Tensor& x, const Shape& output_sizes);

}  // namespace brim
