#pragma once

#include "brim/framework/tensor.h"

namespace brim {

// Indices have any integer dtype. A negative one counts from the end, and one outside the axis is an IndexError.

/// The elements of `x` at `indices` along `axis`. Both have the same rank, and broadcast on the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis);

/// Whole slices of `x`: the axes of `indices` take the place of `axis`.
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis = 0);

/// `x` with `updates` added where `take_along_axis(x, indices, axis)` reads. `indices` broadcasts to `x` on the other
/// axes, and `updates` to the shape of what is read. Repeated indices add up, in their order.
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& updates, int64_t axis);

namespace detail {

/// The function that the user called, which an error names.
enum class CalledFrom : uint8_t { itself, take, index, embedding, nll_loss, cross_entropy, lengths };

/// `take`, as a part of `caller`.
Tensor take_slices(const Tensor& x, const Tensor& indices, int64_t axis, CalledFrom caller);
/// `take_along_axis` for class labels, where a negative one is a mistake.
Tensor take_labels(const Tensor& x, const Tensor& labels, int64_t axis, CalledFrom caller);
/// The rows of a matrix at a vector of indices, none of them negative. `frozen_row` gets no gradient.
Tensor take_rows(const Tensor& table, const Tensor& indices, int64_t frozen_row);

}  // namespace detail
}  // namespace brim
