#pragma once

#include "brim/ops/neural/window.h"

namespace brim::detail::cpu {

/// The role of a max pool, and of what uses its positions.
struct MaxPooling {
  enum Action : uint8_t { finds, spreads, picks };

  Action action;
  Window window;
};

/// The greatest element of each window, and its row-major position among the spatial axes. No window may be empty.
void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions);
/// Adds each element of `grad` to `result` at its position, if that lies in its window. The rest is zero.
void max_pool_gradient(const Array& grad, const Array& positions, const Window& window, const Array& result);
/// The element of `input` at each position, if that lies in its window, and else zero.
void at_maxima(const Array& input, const Array& positions, const Window& window, const Array& result);

}  // namespace brim::detail::cpu
