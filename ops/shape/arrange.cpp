// Splitting, shifting and repeating, composed of slices and broadcasts.

#include "brim/ops/arrange.h"

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/indexing.h"
#include "brim/ops/indexing/put_slices.h"
#include "brim/ops/named_after.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

/// Each part is a tensor of its own, so a count that is surely a mistake would fill the memory.
constexpr int64_t max_sections = int64_t{1} << 24;

Dim size_to_split(std::string_view op, const Tensor& x, int64_t sections, int64_t axis) {
  check(sections > 0 && sections <= max_sections, "{}: the number of sections is {} and must be from 1 to {}", op,
        sections, max_sections);
  return x.size(normalize_axis(op, axis, x.ndim()));
}

Tensor with_leading_axes(const Tensor& x, int rank) {
  return x.ndim() < rank ? expand_dims(x, axis_range(0, rank - x.ndim())) : x.value();
}

Tensors with_leading_axes(Tensors tensors, int rank) {
  for (Tensor& tensor : tensors) tensor = with_leading_axes(tensor, rank);
  return tensors;
}

/// Makes `axis` longer by a factor of `count`: by copies of the whole axis, or of each element.
Tensor stretch(std::string_view op, const Tensor& x, int axis, const Dim& count, bool each_element) {
  check_count(op, count);
  if (!count.is_symbolic() && count.hint() == 1) return x.value();
  const int added = each_element ? axis + 1 : axis;
  Shape shape = x.shape();
  shape.insert_at(added, count);
  return flatten(broadcast_to(expand_dims(x, added), shape), axis, axis + 1);
}

}  // namespace

Tensors detail::split_evenly(const Tensor& x, int64_t sections, int64_t axis) {
  const Dim size = size_to_split("split", x, sections, axis);
  check(is_same_size(size % sections, 0), "split: size {} does not divide into {} equal sections; see array_split",
        size.hint(), sections);
  return array_split(x, sections, axis);
}

Tensors split(const Tensor& x, const Shape& positions, int64_t axis) {
  normalize_axis("split", axis, x.ndim());
  Tensors parts;
  Dim start = 0;
  for (const Dim& stop : positions) parts.push_back(slice(x, axis, std::exchange(start, stop), stop));
  parts.push_back(slice(x, axis, start));
  return parts;
}

Tensors array_split(const Tensor& x, int64_t sections, int64_t axis) {
  const Dim size = size_to_split("array_split", x, sections, axis);
  const Dim shortest = size / sections;
  const Dim longer = size % sections;
  Shape positions;
  for (int64_t i = 1; i < sections; ++i) positions.push_back(shortest * i + minimum(longer, i));
  return split(x, positions, axis);
}

Tensors unstack(const Tensor& x, int64_t axis) {
  const int64_t count = x.size(normalize_axis("unstack", axis, x.ndim()));
  Tensors parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(squeeze(slice_at(x, axis, i), axis));
  return parts;
}

Tensor unflatten(const Tensor& x, int64_t axis, const Shape& sizes) {
  const int index = normalize_axis("unflatten", axis, x.ndim());
  Shape shape = x.shape();
  const Dim whole = shape[index];
  Dim known = 1;
  for (const Dim& size : sizes) known *= size.hint() == -1 ? Dim(1) : size;
  shape.erase_at(index);
  // Spelt out, since the -1 of an empty tensor could stand for anything.
  for (size_t i = 0; i < sizes.size(); ++i)
    shape.insert_at(index + i, sizes[i].hint() == -1 ? whole / maximum(known, 1) : sizes[i]);
  return named_after("unflatten", [&] { return reshape(x, shape); });
}

BRIM_AT_STARTUP {
  publish(Section::functions, "unflatten", "input, dim, sizes", unflatten,
          "Splits an axis into several. One size may be -1.");
}

Tensor hstack(const Tensors& tensors) {
  return named_after("hstack", [&] {
    return concatenate(with_leading_axes(tensors, 1), !tensors.empty() && tensors[0].ndim() > 1 ? 1 : 0);
  });
}

Tensor vstack(const Tensors& tensors) {
  return named_after("vstack", [&] { return concatenate(with_leading_axes(tensors, 2)); });
}

Tensor roll(const Tensor& x, const Dim& shift, std::optional<int64_t> axis) {
  if (!axis) return reshape(roll(flatten(x), shift, 0), x.shape());
  const Dim size = x.size(normalize_axis("roll", *axis, x.ndim()));
  const Dim cut = size - shift % maximum(size, 1);
  return concatenate({slice(x, *axis, cut), slice(x, *axis, 0, cut)}, *axis);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Ints& axes) {
  check(shifts.size() == axes.size() || shifts.size() == 1 || axes.size() == 1,
        "roll: shifts {} and axes {} must be equally many, or one of them single", shifts, axes);
  Tensor result = x.value();
  for (size_t i = 0; i < (shifts.size() == 1 ? axes.size() : shifts.size()); ++i) {
    result = roll(result, shifts[i % shifts.size()], axes[i % axes.size()]);
  }
  return result;
}

Tensor tile(const Tensor& x, const Shape& repetitions) {
  const auto count = static_cast<int>(repetitions.size());
  Tensor result = with_leading_axes(x, count);
  // The last axis goes first, so that the larger copies move longer runs.
  for (int i = 1; i <= count; ++i) result = stretch("tile", result, result.ndim() - i, repetitions[count - i], false);
  return result;
}

Tensor repeat(const Tensor& x, const Dim& repeats, std::optional<int64_t> axis) {
  const Tensor source = axis && x.ndim() > 0 ? x : flatten(x);
  return stretch("repeat", source, normalize_axis("repeat", axis.value_or(0), source.ndim()), repeats, true);
}

Tensor repeat(const Tensor& x, const Tensor& repeats, std::optional<int64_t> axis) {
  check<TypeError>(is_integer(repeats.dtype()), "repeat: the counts must be integers, not {}", repeats.dtype());
  const Ints& given = array_of(repeats).sizes;
  if (given.empty() || given == Ints{1}) return repeat(x, Dim(repeats), axis);
  const Tensor source = axis && x.ndim() > 0 ? x : flatten(x);
  const int index = normalize_axis("repeat", axis.value_or(0), source.ndim());
  check(given.size() == 1 && is_same_size(source.size(index), repeats.size(0)),
        "repeat: the counts have shape {} and must be one, or one for each of {} elements", given,
        source.size(index).hint());
  return take(source, repeated_positions("repeat", repeats).to(x.device()), index);
}

Tensors meshgrid(const Tensors& coordinates, GridOrder order) {
  const size_t rank = coordinates.size();
  const auto axis_of = [&](size_t i) { return order == GridOrder::xy && rank > 1 && i < 2 ? 1 - i : i; };
  Shape shape(rank);
  for (size_t i = 0; i < rank; ++i) shape[axis_of(i)] = coordinates[i].numel();
  Tensors grids;
  for (size_t i = 0; i < rank; ++i) {
    Shape line(rank, 1);
    line[axis_of(i)] = shape[axis_of(i)];
    grids.push_back(broadcast_to(reshape(coordinates[i], line), shape));
  }
  return grids;
}

}  // namespace brim
