#pragma once

#include "brim/ops/neural/window.h"

namespace brim::detail::cpu {

/// The element of `input` at each position, if that lies in its window, and else zero.
void at_maxima(const Array& input, const Array& positions, const Window& window, const Array& result);

}  // namespace brim::detail::cpu
