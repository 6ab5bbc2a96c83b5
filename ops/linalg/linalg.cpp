// Diagonals, triangles and products, composed of other operators.

#include "brim/ops/linalg.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/matmul.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

/// For each place in the last two axes, the diagonal that it lies on. As in NumPy, a vector stands for a square.
Tensor diagonal_numbers(std::string_view op, const Tensor& x) {
  check(x.ndim() > 0, "{}: the tensor has no axis", op);
  const Tensor rows = arange(x.size(x.ndim() > 1 ? -2 : -1), int64, x.device());
  return arange(x.size(-1), int64, x.device()) - expand_dims(rows, 1);
}

/// The axes of `x` that `axes` does not name.
Ints other_axes(const Tensor& x, const Ints& axes) {
  Ints others;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) others.push_back(axis);
  }
  return others;
}

Tensor as_matrix(const Tensor& x, const Ints& rows, const Ints& columns) {
  Ints order = rows;
  order.append(columns.begin(), columns.end());
  const Shape shape = x.shape();
  return reshape(transpose(x, order), {count_along(shape, rows), count_along(shape, columns)});
}

Tensor contract(std::string_view op, const Tensor& a, const Tensor& b, const Ints& a_axes, const Ints& b_axes) {
  const Ints a_summed = normalize_axes(op, a_axes, a.ndim());
  const Ints b_summed = normalize_axes(op, b_axes, b.ndim());
  bool fits = a_summed.size() == b_summed.size();
  for (size_t i = 0; fits && i < a_summed.size(); ++i) fits = is_same_size(a.size(a_summed[i]), b.size(b_summed[i]));
  check(fits, "{}: axes {} of shape {} and axes {} of shape {} must have the same sizes", op, a_summed,
        array_of(a).sizes, b_summed, array_of(b).sizes);
  const Ints a_free = other_axes(a, a_summed);
  const Ints b_free = other_axes(b, b_summed);
  Shape shape;
  for (const int64_t axis : a_free) shape.push_back(a.size(axis));
  for (const int64_t axis : b_free) shape.push_back(b.size(axis));
  return reshape(matmul(as_matrix(a, a_free, a_summed), as_matrix(b, b_summed, b_free)), shape);
}

}  // namespace

// A lookup, because a slice of the flattened matrix would need a step that depends on its size.
Tensor diagonal(const Tensor& x, const Dim& offset, int64_t axis1, int64_t axis2) {
  const Ints axes = normalize_axes("diagonal", {axis1, axis2}, x.ndim());
  const Tensor matrices = slice(moveaxis(x, axes, Ints{-2, -1}), -2, maximum(-offset, 0));
  const Dim first = minimum(maximum(offset, 0), matrices.size(-1));
  const Dim length = minimum(matrices.size(-2), matrices.size(-1) - first);
  Shape shape(x.ndim(), 1);
  shape[x.ndim() - 2] = length;
  const Tensor columns = reshape(arange(first, first + length, 1, int64, x.device()), shape);
  return squeeze(take_along_axis(slice(matrices, -2, 0, length), columns, -1), -1);
}

Tensor trace(const Tensor& x, const Dim& offset, int64_t axis1, int64_t axis2) {
  normalize_axes("trace", {axis1, axis2}, x.ndim());
  return sum(diagonal(x, offset, axis1, axis2), -1);
}

Tensor diag(const Tensor& x, const Dim& k) {
  check(x.ndim() == 1 || x.ndim() == 2, "diag: shape {} must have one or two axes", array_of(x).sizes);
  if (x.ndim() == 2) return diagonal(x, k);
  const auto blank = [&](const Dim& count) { return zeros({maximum(count, 0)}, x.dtype(), x.device()); };
  const Tensor by_column = concatenate({blank(k), x, blank(-k)});
  return where(diagonal_numbers("diag", by_column) == k, by_column, false);
}

// `false` is the zero that promotes no dtype.
Tensor tril(const Tensor& x, const Dim& k) { return where(diagonal_numbers("tril", x) <= k, x, false); }
Tensor triu(const Tensor& x, const Dim& k) { return where(diagonal_numbers("triu", x) >= k, x, false); }

Tensor outer(const Tensor& a, const Tensor& b) { return expand_dims(flatten(a), 1) * flatten(b); }

Tensor dot(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) return a * b;
  return contract("dot", a, b, {-1}, {b.ndim() > 1 ? -2 : 0});
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count) {
  check(count >= 0 && count <= std::min(a.ndim(), b.ndim()), "tensordot: cannot sum over {} axes of shapes {} and {}",
        count, array_of(a).sizes, array_of(b).sizes);
  const auto summed = static_cast<int>(count);
  return tensordot(a, b, axis_range(a.ndim() - summed, a.ndim()), axis_range(0, summed));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_axes, const Ints& b_axes) {
  return contract("tensordot", a, b, a_axes, b_axes);
}

}  // namespace brim
