#pragma once

#include "brim/framework/array.h"

// A few rows times a linear layer's weight, as in decoding. The time goes to reading the weight, so that is read once,
// where it lies, and in its own dtype.
namespace brim::detail::cpu {

bool is_thin(const Array& a, const Array& b);
void multiply_thin(Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cpu
