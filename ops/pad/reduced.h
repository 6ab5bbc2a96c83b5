#pragma once

#include "brim/ops/program.h"

namespace brim::detail {

/// Pads by the maximum or minimum of each whole line, or with `add` by its floating mean. The CPU reads memory once,
/// for the copy and all the axes. `x` is not empty, and no width is negative. For use in `expand`: it has no gradient.
Tensor pad_by_reduction(const Tensor& x, Opcode combine, const Ints& widths);

}  // namespace brim::detail
