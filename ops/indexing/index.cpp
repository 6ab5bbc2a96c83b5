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
#include "brim/ops/indexing/selection.h"
#include "brim/ops/kernels.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

/// For each i below `size`: `size + j` for the last j at which the input is i, or else i. Taking these from the old
/// elements followed by the new ones makes an assignment, with its gradient, for every dtype.
struct LastWriters {
  static constexpr std::string_view name = "last_writers";
  static constexpr Traits traits{.has_gradient = false};
  Dim size = 0;

  Attributes attributes() { return {{"size", &size}}; }
  Outputs infer(Arrays inputs) const {
    check<TypeError>(inputs[0].dtype == int64 && inputs[0].rank() == 1,
                     "last_writers: the positions must be int64 with one axis, not {}", inputs[0]);
    return {dense_array(name, int64, inputs[0].device, {size.hint()})};
  }
  static void run(Arrays inputs, Arrays outputs) { kernels::last_writers[outputs[0].device](inputs[0], outputs[0]); }
};

BRIM_AT_STARTUP { register_ops<LastWriters>(); }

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

/// The new value of `narrowed`, where tensors pick the elements that change.
Tensor put_by_tensors(const Selection& selection, const Tensor& narrowed, const Tensor& values) {
  const Ints order = selection.order();
  const Tensor ordered = transpose(narrowed, order);
  const Shape shape = ordered.shape();
  const auto arranged = [&](const Shape& looked_up, const Shape& sizes) {
    return reshape(spread(values, selection.result_shape(narrowed, looked_up)),
                   with_indexed_axes(selection, shape, sizes));
  };

  Tensor result;
  if (const Tensor mask = selection.only_mask(); mask.defined() && values.ndim() <= selection.trailing_count()) {
    Shape mask_shape(shape.size(), 1);
    std::copy_n(shape.begin() + selection.first_axis(), mask.ndim(), mask_shape.begin() + selection.first_axis());
    result = where(reshape(mask.to(narrowed.device()), mask_shape), arranged({1}, Shape(mask.ndim(), 1)), ordered);
  } else {
    const int axis = selection.first_axis();
    const Tensor positions = selection.positions(narrowed, true);
    const Tensor old = merge_indexed_axes(selection, ordered);
    const Tensor both = concatenate({old, arranged(positions.shape(), {positions.numel()}).to(old.device())}, axis);
    result = reshape(take(both, call(LastWriters{old.size(axis)}, {flatten(positions)}), axis), shape);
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

/// False if the write could be seen elsewhere, or has to be recorded.
bool put_in_place(const Selection& selection, const Tensor& x, const Tensor& values) {
  if (selection.has_tensors() || !is_exclusive(x) || (is_grad_enabled() && values.requires_grad())) return false;
  const Tensor narrowed = selection.narrow(x);
  const Tensor part = reshape(spread(values, selection.result_shape(narrowed, {})), narrowed.shape());
  if (is_symbolic(narrowed) || is_symbolic(part)) return false;
  copy_array(array_of(part), array_of(narrowed));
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
  const Tensor positions = selection.positions(narrowed, false);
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
    x.assign(put(selection, x, values));
  } else if (!put_in_place(selection, x, values)) {
    x = put(selection, x, values);
  }
}

// The count has to reach the host before the result can be made, so the host does it all.
Tensor flatnonzero(const Tensor& x) {
  check(is_constant(x),
        "nonzero: the size of the result depends on the data, which a graph does not know; "
        "choose with `where`, or call it outside the graph");
  const TracerScope untraced(nullptr);
  const Tensor mask = x.astype(bool_).readable(bool_);
  const std::span flags(static_cast<const uint8_t*>(mask.data()), int64_t{mask.numel()});
  const int64_t count = std::ssize(flags) - std::count(flags.begin(), flags.end(), 0);
  const Tensor positions = allocate(dense_array("nonzero", int64, Device(), {count}));
  auto* out = array_of(positions).as<int64_t>();
  // No branch on the data, which a processor could not predict.
  for (int64_t i = 0, found = 0; found < count; found += flags[i++]) out[found] = i;
  return positions.to(x.device());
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
