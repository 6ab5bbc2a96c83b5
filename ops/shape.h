#pragma once

#include <optional>

#include "brim/framework/tensor.h"

namespace brim {

/// One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `start_axis` to `end_axis`, both included.
Tensor flatten(const Tensor& x, int64_t start_axis = 0, int64_t end_axis = -1);
/// Splits an axis into several. One size may be -1.
Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes);
Tensor expand_dims(const Tensor& x, int64_t axis);
/// The axes are those of the result.
Tensor expand_dims(const Tensor& x, const Ints& axes);
/// By default drops every axis of size 1.
Tensor squeeze(const Tensor& x, const std::optional<Axes>& axes = {});
Tensor transpose(const Tensor& x);
Tensor transpose(const Tensor& x, const Ints& axes);
Tensor swapaxes(const Tensor& x, int64_t first, int64_t second);
Tensor moveaxis(const Tensor& x, int64_t source, int64_t destination);
Tensor moveaxis(const Tensor& x, const Ints& sources, const Ints& destinations);
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// `start:stop:step` along one axis, as in Python: negative positions count from the end, and the range is clipped.
Tensor slice(const Tensor& x, int64_t axis, const std::optional<Dim>& start, const std::optional<Dim>& stop = {},
             int64_t step = 1);
/// `x` with that slice replaced by `values`, which broadcast to it.
Tensor update_slice(const Tensor& x, const Operand& values, int64_t axis, const std::optional<Dim>& start,
                    const std::optional<Dim>& stop = {}, int64_t step = 1);
Tensor flip(const Tensor& x, const Axes& axes = {});
Tensor concatenate(const Tensors& tensors, int64_t axis = 0);
Tensor stack(const Tensors& tensors, int64_t axis = 0);

namespace detail {

// `slice` and `update_slice` for one position, which must lie on the axis. The axis stays.
Tensor slice_at(const Tensor& x, int64_t axis, const Dim& position);
Tensor update_slice_at(const Tensor& x, const Tensor& values, int64_t axis, const Dim& position);

}  // namespace detail
}  // namespace brim
