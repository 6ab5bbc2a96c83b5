#pragma once

#include "brim/ops/kernels.h"

namespace brim::detail::cpu {

/// False for a large product that has few rows or columns.
bool suits_panels(const Array& a, const Array& b);
/// In float32 or bfloat16. The elements of a row of the product must be adjacent.
Kernel panel_matmul(const Array& a, const Array& b, const Array& product);

}  // namespace brim::detail::cpu
