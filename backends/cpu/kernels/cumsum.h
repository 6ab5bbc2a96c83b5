#pragma once

#include "brim/framework/array.h"

namespace brim::detail::cpu {

/// Adds in the output's dtype, one element after the other.
void cumsum(const Array& input, int axis, const Array& output);

}  // namespace brim::detail::cpu
