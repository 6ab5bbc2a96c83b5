#include <cstring>

#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/dispatch.h"
#include "brim/ops/engine/loop_nest.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// Turns indices into offsets in the indexed array.
struct Bounds {
  IndexedAxis along;
  DType index_dtype;
  int64_t size;
  int64_t stride;

  int64_t offset(int64_t index) const {
    if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]] {
      return index * stride;
    }
    return offset_from_end(index);
  }

  [[gnu::noinline]] int64_t offset_from_end(int64_t index) const {
    const bool counts_from_end = along.allows_negative && is_signed_integer(index_dtype);
    if (counts_from_end && index < 0 && index >= -size) return (index + size) * stride;
    const Scalar given = index_dtype == uint64 ? Scalar(static_cast<uint64_t>(index)) : Scalar(index);
    fail<IndexError>("{}: {} {} is out of range for axis {} of size {}", along.op, along.noun, given, along.axis, size);
  }
};

/// A place, or a step, in each of the three arrays that a kernel walks together.
struct Offsets {
  int64_t indexed = 0;  // without the indexed axis
  int64_t index = 0;
  int64_t listed = 0;  // in the array with one element per index: the output of a take, the updates of a scatter
};

LoopNest nest_of(int axis, const Ints& sizes, const Array& indexed, const Array& indices, const Array& listed) {
  LoopNest nest{
      sizes, {broadcast_strides(indexed, sizes), broadcast_strides(indices, sizes), broadcast_strides(listed, sizes)}};
  nest.strides[0][axis] = 0;
  return nest;
}

Offsets step_of(const LoopNest& nest, size_t loop) {
  return {nest.strides[0][loop], nest.strides[1][loop], nest.strides[2][loop]};
}

Offsets advanced(const Offsets& start, const Offsets& step, int64_t count) {
  return {start.indexed + count * step.indexed, start.index + count * step.index, start.listed + count * step.listed};
}

/// Calls `row(start, step, length)` on the elements [begin, end) of the nest, in order.
template <class Row>
void for_each_row(const LoopNest& nest, Offsets origin, int64_t begin, int64_t end, const Row& row) {
  const size_t inner = nest.sizes.size() - 1;
  const int64_t row_size = nest.sizes[inner];
  const Offsets step = step_of(nest, inner);
  Ints index(inner);
  int64_t rest = begin / row_size;
  for (size_t i = inner; i-- > 0; rest /= nest.sizes[i]) {
    index[i] = rest % nest.sizes[i];
    origin = advanced(origin, step_of(nest, i), index[i]);
  }
  for (int64_t skipped = begin % row_size; begin < end; skipped = 0) {
    const int64_t length = std::min(row_size - skipped, end - begin);
    row(advanced(origin, step, skipped), step, length);
    begin += length;
    for (size_t i = inner; i-- > 0;) {
      const bool carries = ++index[i] == nest.sizes[i];
      origin = advanced(origin, step_of(nest, i), carries ? 1 - nest.sizes[i] : 1);
      if (!carries) break;
      index[i] = 0;
    }
  }
}

/// Indices as int32 if they are, and otherwise as int64.
StagedInput stage_indices(const Array& indices) {
  return {indices, indices.dtype == int32 ? int32 : int64, memory_order(indices)};
}

template <class Item, class Index>
void take_rows(const LoopNest& nest, int64_t count, const Bounds& bounds, const Item* x, const Index* indices,
               Item* output) {
  const auto take_row = [&](Offsets at, Offsets step, int64_t length) {
    Item* to = output + at.listed;
    const Item* from = x + at.indexed;
    if (step.index == 0 && step.indexed == 1 && step.listed == 1) {
      std::memcpy(to, from + bounds.offset(indices[at.index]), length * sizeof(Item));
      return;
    }
    for (int64_t i = 0; i < length; ++i) {
      to[i * step.listed] = from[i * step.indexed + bounds.offset(indices[at.index + i * step.index])];
    }
  };
  parallel_for(count, 1, [&](int64_t begin, int64_t end) { for_each_row(nest, {}, begin, end, take_row); });
}

template <class T, class Index>
void add_row(const Bounds& bounds, T* __restrict to, const Index* indices, const T* __restrict from, Offsets step,
             int64_t length) {
  if (step.index == 0 && step.indexed == 1 && step.listed == 1) {
    to += bounds.offset(*indices);
    for (int64_t i = 0; i < length; ++i) to[i] += from[i];
    return;
  }
  for (int64_t i = 0; i < length; ++i) {
    to[i * step.indexed + bounds.offset(indices[i * step.index])] += from[i * step.listed];
  }
}

/// A scatter on staged arrays. Threads own parts of an axis that is not indexed, so that they never meet.
struct Scatter {
  Bounds bounds;
  Ints order;
  LoopNest nest;
  int split_axis = -1;
  /// If the output is to start as one value: that value, and each slice of the split axis is filled just before use.
  std::optional<Scalar> initial;

  template <class T, class Index>
  void run(const Array& indices, const Array& updates, const Array& output) const {
    const int64_t parts = split_axis < 0 ? 1 : nest.sizes[split_axis];
    const Offsets part_step = split_axis < 0 ? Offsets{} : step_of(nest, split_axis);
    const int64_t part_count = element_count(bounds.along.op, nest.sizes) / parts;
    const auto scatter_row = [&](Offsets at, Offsets step, int64_t length) {
      add_row(bounds, output.as<T>() + at.indexed, indices.as<Index>() + at.index, updates.as<T>() + at.listed, step,
              length);
    };
    parallel_for(parts, part_count, [&](int64_t begin, int64_t end) {
      const int64_t together = initial ? 1 : end - begin;
      LoopNest own = nest;
      if (split_axis >= 0) own.sizes[split_axis] = together;
      own = coalesce(own, order, 1);
      for (int64_t part = begin; part < end; part += together) {
        const Offsets origin = advanced({}, part_step, part);
        if (initial) std::fill_n(output.as<T>() + origin.indexed, part_step.indexed, initial->to<T>());
        for_each_row(own, origin, 0, together * part_count, scatter_row);
      }
    });
  }

  template <class Index>
  void run_in_dtype(const Array& indices, const Array& updates, const Array& output) const {
    if (output.dtype == float32) return run<float, Index>(indices, updates, output);
    if (output.dtype == float64) return run<double, Index>(indices, updates, output);
    if (output.dtype == complex64) return run<std::complex<float>, Index>(indices, updates, output);
    if (output.dtype == complex128) return run<std::complex<double>, Index>(indices, updates, output);
    run<uint64_t, Index>(indices, updates, output);
  }
};

/// The outermost axis that has a part for every thread, or else the longest; -1 if there is only the indexed one.
int choose_split_axis(const Ints& sizes, const Ints& order, int indexed_axis) {
  int best = -1;
  for (const int64_t axis : order) {
    if (axis == indexed_axis || sizes[axis] == 1) continue;
    if (best < 0 || (sizes[best] < get_num_threads() && sizes[axis] > sizes[best])) best = static_cast<int>(axis);
  }
  return best;
}

void take_along_axis(const IndexedAxis& along, const Array& x, const Array& indices, const Array& output) {
  if (output.count() == 0) return;
  const StagedInput staged = stage_indices(indices);
  const LoopNest nest = coalesce(nest_of(along.axis, output.sizes, x, *staged, output), memory_order(output), 1);
  const Bounds bounds{along, indices.dtype, x.sizes[along.axis], x.strides[along.axis]};
  with_item_size(item_size(x.dtype), [&]<class Item>() {
    if (staged->dtype == int32) {
      take_rows(nest, output.count(), bounds, x.as<const Item>(), staged->as<int32_t>(), output.as<Item>());
    } else {
      take_rows(nest, output.count(), bounds, x.as<const Item>(), staged->as<int64_t>(), output.as<Item>());
    }
  });
}

void scatter_add(const IndexedAxis& along, const Array& x, const Array& indices, const Array& updates,
                 const Array& output) {
  Ints sizes = x.sizes;
  sizes[along.axis] = indices.sizes[along.axis];
  if (element_count(along.op, sizes) == 0) {
    if (output.count() > 0) copy_array(x, output);
    return;
  }
  const DType dtype = is_inexact(x.dtype) ? compute_dtype(x.dtype) : int64;
  const Ints order = memory_order(output);
  const StagedInput staged_indices = stage_indices(indices);
  const StagedInput staged_updates(updates, dtype, memory_order(updates));
  const StagedOutput sums(output, dtype, order);
  Scatter scatter{.bounds = {along, indices.dtype, x.sizes[along.axis], sums->strides[along.axis]},
                  .order = order,
                  .nest = nest_of(along.axis, sizes, *sums, *staged_indices, *staged_updates),
                  .split_axis = choose_split_axis(sizes, order, along.axis)};

  // Filling slice by slice keeps the slice in the cache for the additions.
  constexpr int64_t min_slice = 256;
  const int64_t slice = scatter.split_axis < 0 ? 0 : sums->strides[scatter.split_axis];
  const bool is_one_value = broadcast_strides(x, x.sizes) == Ints(x.sizes.size(), 0);
  if (is_one_value && slice >= min_slice && slice * sizes[scatter.split_axis] == output.count()) {
    scatter.initial = Scalar::load(x.dtype, x.data);
  } else if (output.count() > 0) {
    copy_array(x, *sums);
  }

  if (staged_indices->dtype == int32) {
    scatter.run_in_dtype<int32_t>(*staged_indices, *staged_updates, *sums);
  } else {
    scatter.run_in_dtype<int64_t>(*staged_indices, *staged_updates, *sums);
  }
  sums.commit();
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::take_along_axis.set(Device(), take_along_axis);
  kernels::scatter_add.set(Device(), scatter_add);
}

}  // namespace brim::detail::cpu
