#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// `x` with slice `indices[i]` along `axis` replaced by slice i of `values`. Of equal indices the last wins.
Tensor put_slices(const Tensor& x, const Tensor& indices, const Tensor& values, int axis);
/// The same in the memory of `x`. False, with nothing done, where making a new tensor is faster.
bool put_slices_in_place(const Tensor& x, const Tensor& indices, const Tensor& values, int axis);

/// `indices` along an axis of `size`, checked and counted from the start.
Tensor checked_positions(const Tensor& indices, int axis, const Dim& size);

/// Each position i, `counts[i]` times. The counts are bools or integers, on one axis.
Tensor repeated_positions(std::string_view op, const Tensor& counts);

}  // namespace brim::detail
