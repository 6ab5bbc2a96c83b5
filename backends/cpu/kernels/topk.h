#pragma once

#include "brim/framework/array.h"

namespace brim::detail::cpu {

/// The positions that `topk` gives. `k` is the size of the output along `axis`, and at least 1.
void topk_indices(const Array& input, const Array& output, int axis, bool largest);

}  // namespace brim::detail::cpu
