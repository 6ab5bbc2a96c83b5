#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// The size of an axis as a 0-d int64 tensor.
Tensor size_tensor(const Tensor& x, int axis);

}  // namespace brim::detail
