#include "brim/ops/pad.h"

#include "brim/framework/util/check.h"
#include "brim/ops/pad/function.h"
#include "brim/ops/pad/operator.h"

namespace brim {
namespace {

/// Before and after, for each axis in turn.
template <class List, class T>
List for_every_side(const PerSide<T>& given, std::string_view what, int rank) {
  const std::vector<T>& values = given.values();
  const int64_t count = std::ssize(values);
  const int64_t sides = 2 * int64_t{rank};
  check(count == 1 || count == 2 || (count == sides && (given.is_paired() || rank == 0)),
        "pad: {} has {} {}; give one value, a pair, or a pair for each of {} axes", what,
        given.is_paired() ? count / 2 : count, given.is_paired() ? "pairs" : "values", rank);
  List result;
  for (int64_t i = 0; i < sides; ++i) result.push_back(values[i % count]);
  return result;
}

/// The operator takes none, one and a pair as they are.
template <class List, class T>
List option_list(const PerSide<T>& given, std::string_view what, int rank) {
  const std::vector<T>& values = given.values();
  return values.size() <= 2 ? List(values.begin(), values.end()) : for_every_side<List>(given, what, rank);
}

bool names_a_mode(const PadOptions& options) {
  return options.mode != PadMode::constant || !options.constant_values.values().empty() ||
         !options.stat_length.values().empty() || !options.end_values.values().empty();
}

std::vector<PadWidths::Pair> pairs_of(const Tensor& widths) {
  check<TypeError>(is_integer(widths.dtype()), "pad: widths must be integers, not {}", widths.dtype());
  const int64_t per_axis = widths.ndim() == 0 ? 1 : widths.sizes().back();
  check(widths.ndim() <= 2 && (per_axis == 1 || per_axis == 2),
        "pad: widths of shape {} must broadcast to (rank, 2), a pair per axis", widths.sizes());
  const Shape values = Shape::from_tensor(widths);
  std::vector<PadWidths::Pair> pairs;
  for (size_t i = 0; i < values.size(); i += per_axis) pairs.emplace_back(values[i], values[i + per_axis - 1]);
  return pairs;
}

Ints spatial_axes_of(const std::string& format, int rank) {
  constexpr std::array<std::string_view, 6> formats{"NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC"};
  if (std::find(formats.begin(), formats.end(), format) == formats.end()) {
    fail("pad: data_format '{}' is not one of {}", format, comma_separated(formats));
  }
  check(std::ssize(format) == rank, "pad: data_format {} is for {} axes, and the input has {}", format, format.size(),
        rank);
  return format.back() == 'C' ? detail::axis_range(1, rank - 1) : detail::axis_range(2, rank);
}

detail::Pad lowered(int rank, const Shape& pad, const nn::PadOptions& options) {
  const PadMode mode = options.mode;
  detail::check_nn_pad_mode("pad", mode);
  check(pad.size() % 2 == 0, "pad: the list {} must hold pairs, but has {} entries", pad, pad.size());
  check(pad.size() / 2 <= static_cast<size_t>(rank), "pad: the list {} has {} pairs, and the input only {} axes", pad,
        pad.size() / 2, rank);
  const int pairs = static_cast<int>(pad.size() / 2);

  detail::Pad op{.widths = Shape(2 * static_cast<size_t>(rank)),
                 .mode = mode,
                 .crop = true,
                 .reflect_once = mode == PadMode::reflect,
                 .crop_first = mode == PadMode::circular,
                 .fill_empty = mode == PadMode::replicate || mode == PadMode::circular};
  if (mode != PadMode::reflect && options.value != Scalar(0)) op.constant_values = {options.value};
  op.spatial_axes = options.data_format ? spatial_axes_of(*options.data_format, rank)
                                        : detail::axis_range(rank - std::min(3, std::max(pairs, rank - 2)), rank);
  int64_t last = rank - 1;
  if (options.data_format && pairs < rank) {
    check(pairs <= rank - 2, "pad: the list {} has {} pairs; {} takes at most {}, or one for every axis", pad, pairs,
          *options.data_format, rank - 2);
    last = op.spatial_axes.back();
  }
  const bool from_left = pairs == rank && options.pad_from_left_axis.value_or(options.data_format.has_value());
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const int64_t axis = from_left ? pair : last - pair;
    op.widths[2 * axis] = pad[2 * pair];
    op.widths[2 * axis + 1] = pad[2 * pair + 1];
  }
  return op;
}

}  // namespace

PadWidths::PadWidths(const Tensor& widths) : PerSide(pairs_of(widths)) {}

PadWidths PadWidths::by_axis(const std::vector<std::pair<int64_t, PerSide<Dim>>>& widths) {
  std::vector<Pair> pairs;
  Ints axes;
  for (const auto& [axis, given] : widths) {
    const std::vector<Dim>& values = given.values();
    check(values.size() == 1 || values.size() == 2, "pad: axis {} has {} widths; give one or a pair", axis,
          values.size());
    pairs.emplace_back(values.front(), values.back());
    axes.push_back(axis);
  }
  PadWidths result(pairs);
  result.axes_ = axes;
  return result;
}

Shape PadWidths::resolve(int rank) const {
  if (!axes_) return for_every_side<Shape>(*this, "widths", rank);
  Shape widths(2 * static_cast<size_t>(rank));
  const Dim* pair = values().data();
  for (const int64_t axis : detail::normalize_axes("pad", *axes_, rank)) {
    widths[2 * axis] = *pair++;
    widths[2 * axis + 1] = *pair++;
  }
  return widths;
}

Tensor pad(const Tensor& x, const PadWidths& widths, const PadOptions& options) {
  check(!options.reflect_type || options.mode == PadMode::reflect || options.mode == PadMode::symmetric,
        "pad: reflect_type is an option of modes reflect and symmetric, not of {}", options.mode);
  detail::Pad op{
      .widths = widths.resolve(x.ndim()),
      .mode = options.mode,
      .constant_values = option_list<std::vector<Scalar>>(options.constant_values, "constant_values", x.ndim()),
      .reflect_type = options.reflect_type.value_or(ReflectType::even),
      .crop = options.crop,
      .stat_length = option_list<Ints>(options.stat_length, "stat_length", x.ndim()),
      .end_values = option_list<std::vector<Scalar>>(options.end_values, "end_values", x.ndim())};
  if (!options.function) return detail::call(std::move(op), {x});
  check(!names_a_mode(options), "pad: a function takes the place of a mode and its options; give one or the other");
  return detail::pad_by_function(x, op.widths, op.crop, options.function);
}

void detail::check_nn_pad_mode(std::string_view op, PadMode mode) {
  check(mode <= PadMode::reflect || mode == PadMode::circular,
        "{}: the mode is constant, reflect, replicate or circular, not {}", op, mode);
}

Tensor nn::pad(const Tensor& x, const Shape& pad, const PadOptions& options) {
  // `call` would move the attributes three times, which for a small tensor is a tenth of the time.
  const detail::DefinedOp<detail::Pad> op(std::in_place, [&] { return lowered(x.ndim(), pad, options); });
  return std::move(detail::invoke(op, {&x, 1})[0]);
}

}  // namespace brim
