#pragma once

#include "brim/ops/window.h"

namespace brim::detail::cpu {

/// The greatest element of each window, and its row-major position among the spatial axes. No window may be empty.
void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions);

}  // namespace brim::detail::cpu
