#pragma once

#include <initializer_list>
#include <optional>

#include "brim/framework/tensor.h"

namespace brim {

namespace detail {
Tensors split_evenly(const Tensor& x, int64_t sections, int64_t axis);
}

/// Into `sections` equal parts. A template, so that `split(x, {2})` never means two sections.
template <std::convertible_to<int64_t> Count>
Tensors split(const Tensor& x, Count sections, int64_t axis = 0) {
  return detail::split_evenly(x, sections, axis);
}
/// Before each of `positions`.
Tensors split(const Tensor& x, const Shape& positions, int64_t axis = 0);
/// Into `sections` parts, of which the first ones are longer by one if need be.
Tensors array_split(const Tensor& x, int64_t sections, int64_t axis = 0);
/// Undoes `stack`. Under a trace it fixes the size of the axis.
Tensors unstack(const Tensor& x, int64_t axis = 0);
/// Joins along axis 1, or along the only one.
Tensor hstack(const Tensors& tensors);
/// Joins along axis 0, taking a 1-D tensor as a row.
Tensor vstack(const Tensors& tensors);

/// With no axis, the elements move in row-major order.
Tensor roll(const Tensor& x, const Dim& shift, std::optional<int64_t> axis = {});
/// A single shift serves every axis, and a single axis every shift.
Tensor roll(const Tensor& x, const Shape& shifts, const Ints& axes);
/// Repeats the whole tensor. `repetitions` lines up with the last axes.
Tensor tile(const Tensor& x, const Shape& repetitions);
/// Repeats each element, of the flattened tensor if there is no axis.
Tensor repeat(const Tensor& x, const Dim& repeats, std::optional<int64_t> axis = {});
/// With a count for each element.
Tensor repeat(const Tensor& x, const Tensor& repeats, std::optional<int64_t> axis = {});

enum class GridOrder : uint8_t { xy, ij };
/// Tensor i runs along axis i of the grid, but `xy` swaps the first two.
Tensors meshgrid(const Tensors& coordinates, GridOrder order = GridOrder::xy);

}  // namespace brim
