#pragma once

#include "brim/framework/op.h"

namespace brim::detail::cpu {

/// False where oneDNN is better, as for a thin product.
bool suits_panels(const Array& a, const Array& b, const Array& product);
/// In float32 or bfloat16. It reads both operands with any strides.
Kernel panel_matmul(const Array& a, const Array& b, const Array& product);

}  // namespace brim::detail::cpu
