// Reading and writing at positions that a tensor gives.

#include "brim/onnx/operators/support.h"
#include "brim/ops/index.h"
#include "brim/ops/sort.h"
#include "brim/ops/topk.h"

namespace brim::detail::onnx {
namespace {

Tensor gather(const Call& c) {
  const int axis = axis_in(c.integer("axis", 0), c[0].ndim());
  if (c.value(1).holds_sizes() && c.value(1).shape().empty()) return at(c[0], axis, c.size(1));
  return take(c[0], c[1], axis);
}

Tensor gather_elements(Tensor x, const Tensor& indices, int64_t given_axis) {
  const int axis = axis_in(given_axis, x.ndim());
  require_rank(indices, x.ndim(), x.ndim());
  // The indices may cover only a corner of the other axes.
  for (int i = 0; i < x.ndim(); ++i) x = i == axis ? x : slice(x, i, 0, indices.size(i));
  return take_along_axis(x, indices, axis);
}

std::vector<Index> key_of(const Tensor& indices, int64_t batch_axes = 0) {
  check(batch_axes >= 0 && batch_axes < indices.ndim() && array_of(indices).sizes.back() <= max_rank,
        "the indices {} do not suit it", array_of(indices).sizes);
  std::vector<Index> key;
  for (int i = 0; i < batch_axes; ++i)
    key.emplace_back(on_axis(arange(indices.size(i), int64, indices.device()), i, indices.ndim() - 1));
  for (const Tensor& column : unstack(indices.astype(int64), -1)) key.emplace_back(column);
  return key;
}

Tensor positions_in(const Tensor& x) { return reshape(arange(x.numel(), int64, x.device()), x.shape()); }

/// Sorts the updates so that the last one for a position, which wins an assignment, stands for them all.
Tensor combine_at(const Tensor& flat, const Tensor& positions, const Tensor& updates, std::string_view reduction) {
  if (reduction != "mul") {
    const auto [sorted, order] = topk(updates, updates.numel(), 0, reduction == "min");
    const Tensor winners = index_put(flat, {take(positions, order)}, sorted);
    return reduction == "max" ? maximum(flat, winners) : minimum(flat, winners);
  }
  const auto [places, order] = topk(positions, positions.numel());
  Tensor products = take(updates, order);
  for (int64_t reach = 1; reach < places.numel(); reach *= 2) {
    const Tensor factors =
        where(slice(places, 0, reach) == slice(places, 0, 0, -reach), slice(products, 0, 0, -reach), 1);
    products = products * pad(factors.astype(flat.dtype()), {reach, 0}, {.constant_values = 1});
  }
  return flat * index_put(ones_like(flat), {places}, products);
}

/// `places` has the position in the flattened `x` of each update.
Tensor scatter(const Call& c, const Tensor& places) {
  const std::string reduction = c.choice("reduction", "none add mul max min mean");
  const Tensor flat = flatten(c[0]);
  const Tensor positions = flatten(places);
  const Tensor updates = flatten(c[2]);
  Tensor result;
  if (reduction == "none") {
    result = index_put(flat, {positions}, updates);
  } else if (reduction == "add") {
    result = scatter_add(flat, positions, updates, 0);
  } else if (reduction == "mean") {
    const Tensor wide = flat.astype(sum_dtype(flat.dtype()));
    const Tensor totals = scatter_add(wide, positions, updates.astype(wide.dtype()), 0);
    const Tensor counts = scatter_add(ones_like(wide), positions, ones_like(updates).astype(wide.dtype()), 0);
    result = (is_inexact(flat.dtype()) ? totals / counts : floor_divide(totals, counts)).astype(flat.dtype());
  } else {
    result = combine_at(flat, positions, updates, reduction);
  }
  return reshape(result, c[0].shape());
}

Tensor scatter_nd(const Call& c) {
  const std::vector<Index> key = key_of(c[1]);
  if (!key.empty() && c.choice("reduction", "none add mul max min mean") == "none") return index_put(c[0], key, c[2]);
  return scatter(c, broadcast_to(index(positions_in(c[0]), key), c[2].shape()));
}

Tensor write_to_cache(const Call& c) {
  const int axis = axis_in(c.integer("axis", -2), c[0].ndim());
  check(axis > 0, "its axis cannot be the batch's");
  Tensor places = arange(c[1].size(axis), int64, c.device());
  if (c.has(2)) places = places + expand_dims(c[2], 1);
  if (c.choice("mode", "linear circular") == "circular") places = places % c[0].size(axis);
  const Tensor samples = expand_dims(arange(c[0].size(0), int64, c.device()), 1);
  return moveaxis(index_put(moveaxis(c[0], axis, 1), {samples, places}, moveaxis(c[1], axis, 1)), 1, axis);
}

Tensor reverse_sequence(const Call& c) {
  const int rank = c[0].ndim();
  const int time = axis_in(c.integer("time_axis", 0), rank);
  const Tensor steps = on_axis(arange(c[0].size(time), int64, c.device()), time, rank);
  const Tensor ends = on_axis(c[1].astype(int64), axis_in(c.integer("batch_axis", 1), rank), rank);
  return take_along_axis(c[0], broadcast_to(where(steps < ends, ends - 1 - steps, steps), c[0].shape()), time);
}

Tensor compress(const Call& c) {
  return c.has("axis") ? take(c[0], flatnonzero(c[1]), c.integer("axis")) : take(flatten(c[0]), flatnonzero(c[1]));
}

Tensors distinct(const Call& c) {
  const std::optional<int64_t> axis = c.has("axis") ? std::optional(c.integer("axis")) : std::nullopt;
  Ints row = array_of(c[0]).sizes;
  if (axis) row[axis_in(*axis, c[0].ndim())] = 1;
  std::ranges::replace(row, any_size, 1);
  // Each of their elements takes a sort.
  check(!axis || element_count("Unique", row) <= max_unrolled_steps, "its slices have over {} elements",
        max_unrolled_steps);
  const auto [values, firsts, inverse, counts] = unique_all(c[0], axis);
  if (c.flag("sorted", true)) return {values, firsts, flatten(inverse), counts};
  const Tensor order = argsort(firsts);
  return {take(values, order, axis.value_or(0)), take(firsts, order), take(argsort(order), flatten(inverse)),
          take(counts, order)};
}

}  // namespace

BRIM_AT_STARTUP {
  imports("Gather", "ts", "axis", gather);
  imports("GatherElements", "tt", "axis",
          [](const Call& c) { return gather_elements(c[0], c[1], c.integer("axis", 0)); });
  imports("GatherND", "tt", "batch_dims",
          [](const Call& c) { return index(c[0], key_of(c[1], c.integer("batch_dims", 0))); });
  imports("Scatter ScatterElements", "ttt", "axis reduction",
          [](const Call& c) { return scatter(c, gather_elements(positions_in(c[0]), c[1], c.integer("axis", 0))); });
  imports("ScatterND", "ttt", "reduction", scatter_nd);
  imports("TensorScatter", "ttT", "axis mode", write_to_cache);
  imports("ReverseSequence", "tt", "batch_axis time_axis", reverse_sequence);
  imports("NonZero", "t", "", [](const Call& c) { return transpose(argwhere(c[0])); });
  imports("Compress", "tt", "axis", compress);
  imports("Unique", "t", "axis sorted", distinct);
}

}  // namespace brim::detail::onnx
