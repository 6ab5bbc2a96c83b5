#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// a * b, but 0 where either is 0, even if the other is infinite or NaN: what has no weight has no effect.
Tensor masked_multiply(const Operand& a, const Operand& b);

}  // namespace brim::detail
