// NumPy's indexing, for reading and for assigning.

#include "brim/ops/index.h"

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/indexing.h"
#include "brim/ops/indexing/put_slices.h"
#include "brim/ops/indexing/selection.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

/// `shape` with the axes that tensors index replaced by `sizes`.
Shape with_indexed_axes(const Selection& selection, const Shape& shape, const Shape& sizes) {
  Shape result(shape.begin(), shape.begin() + selection.first_axis());
  result.append(sizes.begin(), sizes.end());
  result.append(shape.begin() + selection.first_axis() + selection.indexed_count(), shape.end());
  return result;
}

Tensor merge_indexed_axes(const Selection& selection, const Tensor& ordered) {
  const int first = selection.first_axis();
  const int count = selection.indexed_count();
  return count == 0 ? expand_dims(ordered, first) : flatten(ordered, first, first + count - 1);
}

/// `values` as they land on a selection of `shape`. As in NumPy, they may have extra leading axes of size 1.
Tensor spread(const Tensor& values, const Shape& shape) {
  const Ints& sizes = array_of(values).sizes;
  const int extra = std::max(0, values.ndim() - static_cast<int>(shape.size()));
  Ints target = shape.hints();
  for (int i = 0; i < extra; ++i) target.insert_at(0, 1);
  check(broadcasts_to(sizes, target), "index_put: a value of shape {} does not broadcast to the selection's shape {}",
        sizes, shape);
  return broadcast_to(extra > 0 ? squeeze(values, axis_range(0, extra)) : values, shape);
}

/// `values` as `put_slices` takes them: shaped as `ordered`, with `sizes` for the axes that tensors index.
Tensor arranged(const Selection& selection, const Tensor& narrowed, const Tensor& ordered, const Tensor& values,
                const Shape& looked_up, const Shape& sizes) {
  return reshape(spread(values, selection.result_shape(narrowed, looked_up)),
                 with_indexed_axes(selection, ordered.shape(), sizes));
}

/// The new value of `narrowed`, where tensors pick the elements that change.
Tensor put_by_tensors(const Selection& selection, const Tensor& narrowed, const Tensor& values) {
  const Ints order = selection.order();
  const Tensor ordered = transpose(narrowed, order);
  const Shape shape = ordered.shape();
  Tensor result;
  if (const Tensor mask = selection.only_mask(); mask.defined() && values.ndim() <= selection.trailing_count()) {
    Shape mask_shape(shape.size(), 1);
    std::copy_n(shape.begin() + selection.first_axis(), mask.ndim(), mask_shape.begin() + selection.first_axis());
    result = where(reshape(mask.to(narrowed.device()), mask_shape),
                   arranged(selection, narrowed, ordered, values, {1}, Shape(mask.ndim(), 1)), ordered);
  } else {
    const Tensor positions = selection.positions(narrowed);
    const Tensor slices = arranged(selection, narrowed, ordered, values, positions.shape(), {positions.numel()});
    result = reshape(put_slices(merge_indexed_axes(selection, ordered), flatten(positions),
                                slices.to(narrowed.device()), selection.first_axis()),
                     shape);
  }
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return transpose(result, inverse);
}

Tensor put(const Selection& selection, const Tensor& x, const Tensor& values) {
  const Tensor whole = x.value();
  const Tensor narrowed = selection.narrow(whole);
  if (selection.has_tensors()) return selection.widen(whole, put_by_tensors(selection, narrowed, values));
  const Tensor part = reshape(spread(values, selection.result_shape(narrowed, {})), narrowed.shape()).to(x.device());
  // Replacing everything still leaves `x` on the tape, with a gradient of zeros.
  return narrowed.is_same(whole) ? where(scalar_tensor(false, bool_), whole, part) : selection.widen(whole, part);
}

/// Writes into the memory of `x`, which nothing else holds. False, with nothing done, if that has to be recorded.
bool put_in_place(const Selection& selection, const Tensor& x, const Tensor& values) {
  if (current_tracer() != nullptr || is_symbolic(values) || (is_grad_enabled() && values.requires_grad())) return false;
  const Tensor narrowed = selection.narrow(x);
  if (is_symbolic(narrowed)) return false;
  if (!selection.has_tensors()) {
    copy_array(array_of(reshape(spread(values, selection.result_shape(narrowed, {})), narrowed.shape())),
               array_of(narrowed));
    return true;
  }
  if (selection.indexed_count() != 1 || selection.only_mask().defined()) return false;
  const Tensor positions = selection.positions(narrowed);
  const Tensor ordered = transpose(narrowed, selection.order());
  return !is_symbolic(positions) &&
         put_slices_in_place(ordered, flatten(positions),
                             arranged(selection, narrowed, ordered, values, positions.shape(), {positions.numel()}),
                             selection.first_axis());
}

bool put_in_cell(const Selection& selection, Cell& cell, const Tensor& values) {
  const Tensor present = cell.load();
  // No other thread can take the value meanwhile: readers wait for the end of an update that has begun to store.
  if (cell.is_local() || current_tracer() != nullptr || is_broadcast(array_of(present)) ||
      !cell.lock_if_sole(present) || !put_in_place(selection, present, values))
    return false;
  cell.store(present);
  return true;
}

Tensor values_for(const Tensor& x, const Operand& value) {
  const Tensor values = value.to_tensor("index_put", x.dtype()).astype(x.dtype());
  return values.ndim() == 0 && values.device().is_cpu() ? values : values.to(x.device());
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Index>& indices) {
  const Selection selection(x, indices);
  const Tensor narrowed = selection.narrow(x);
  if (!selection.has_tensors()) return reshape(narrowed, selection.result_shape(narrowed, {}));
  const Tensor positions = selection.positions(narrowed);
  const Tensor merged = merge_indexed_axes(selection, transpose(narrowed, selection.order()));
  return reshape(take_slices(merged, flatten(positions), selection.first_axis(), CalledFrom::index),
                 selection.result_shape(narrowed, positions.shape()));
}

Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const Operand& value) {
  return put(Selection(x, indices), x, values_for(x, value));
}

void index_assign(Tensor& x, const std::vector<Index>& indices, const Operand& value) {
  const Selection selection(x, indices);
  const Tensor values = values_for(x, value);
  if (x.is_cell()) {
    const auto untaped = no_grad();
    const CellLock lock({x.impl().cell.get()});
    if (!put_in_cell(selection, *x.impl().cell, values)) x.assign(put(selection, x, values));
  } else if (!is_exclusive(x) || !put_in_place(selection, x, values)) {
    x = put(selection, x, values);
  }
}

Tensor flatnonzero(const Tensor& x) {
  const TracerScope scope(is_constant(x) ? nullptr : current_tracer());
  return repeated_positions("nonzero", flatten(x.astype(bool_)));
}

Tensors nonzero(const Tensor& x) {
  check(x.ndim() > 0, "nonzero: the tensor has no axis; reshape it to (1,)");
  Tensors positions(x.ndim());
  positions[0] = flatnonzero(x);
  for (int axis = x.ndim() - 1; axis > 0; --axis) {
    positions[axis] = positions[0] % x.size(axis);
    positions[0] = floor_divide(positions[0], x.size(axis));
  }
  return positions;
}

Tensor argwhere(const Tensor& x) {
  return x.ndim() > 0 ? stack(nonzero(x), 1) : zeros({flatnonzero(x).numel(), 0}, int64, x.device());
}

}  // namespace brim
