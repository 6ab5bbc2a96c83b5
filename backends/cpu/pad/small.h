#pragma once

#include "brim/backends/cpu/pad/nest.h"

// A small pad spends more time on finding its sources than on copying them. So it lists where each row comes from, and
// then writes each stretch of all the rows in one loop, or each row with one shuffle.

namespace brim::detail::cpu {

/// The result has few rows, fits in the first-level cache, and holds no constants.
bool is_small(const PadNest& nest);

void write_small(const PadNest& nest, std::byte* to, const std::byte* from);

}  // namespace brim::detail::cpu
