#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// The size of an axis as a 0-d int64 tensor.
Tensor size_tensor(const Tensor& x, int axis);

/// The size that a 0-d int64 tensor holds. A trace does not know it, and cannot compare it.
Dim size_from_data(const Tensor& count);

/// `a == b`, which guards a trace, or true if a size is not known yet.
bool is_same_size(const Dim& a, const Dim& b);
/// Refuses a negative count, with a message that starts with `op`. It records no guard.
void check_count(std::string_view op, const Dim& count);
/// True if the tensor's data can be read now, and so may decide sizes: it is no value or state of a graph.
bool is_constant(const Tensor& x);

}  // namespace brim::detail
