#pragma once

#include "brim/framework/array.h"

// Kernels that work along each line of one axis. They compute what their namesakes in ops/cpu/ do.

namespace brim::detail::cuda {

/// A long line is summed in pieces, in a fixed order.
void cumsum(const Array& input, int axis, const Array& output);
void middle(const Array& input, const Array& output, int axis);
void topk_indices(const Array& input, const Array& output, int axis, bool largest);

}  // namespace brim::detail::cuda
