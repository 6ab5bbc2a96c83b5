#pragma once

#include "brim/framework/array.h"

namespace brim::detail::cpu {

/// The kernel of `detail::middle`. It takes time in proportion to the input, whatever the values.
void middle(const Array& input, const Array& output, int axis);

}  // namespace brim::detail::cpu
