#pragma once

#include "brim/ops/program.h"

namespace brim::detail {

/// For each of `axes` on its own, the sum, maximum or minimum along it, with that axis kept. `x` is not empty, and a
/// half type gives float32. The CPU reads memory once for all of them. For use in `expand`: it has no gradient.
Tensors reduce_each(const Tensor& x, Opcode combine, const Ints& axes);

}  // namespace brim::detail
