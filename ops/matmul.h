#pragma once

#include "brim/framework/tensor.h"

namespace brim {

/// NumPy's: the last two axes multiply, the others broadcast, and a 1-D operand is a row (`a`) or a column (`b`).
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace brim
