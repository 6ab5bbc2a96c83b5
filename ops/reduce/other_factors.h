#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// For each element, the product of the others along `axes`, in double precision. Nothing is divided, so it and all
/// its derivatives are right at zeros and infinities, and where the whole product is out of range.
Tensor other_factors(const Tensor& x, const Ints& axes);

}  // namespace brim::detail
