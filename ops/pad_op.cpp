#include "brim/ops/pad_op.h"

#include "brim/ops/cpu/pad.h"
#include "brim/ops/separable.h"

namespace brim {
namespace {

constexpr std::array<std::string_view, 5> mode_names{"constant", "edge", "reflect", "symmetric", "wrap"};
constexpr std::array<std::string_view, 2> reflect_type_names{"even", "odd"};

}  // namespace

PadMode parse_pad_mode(std::string_view name) {
  if (name == "replicate") return PadMode::replicate;
  if (name == "circular") return PadMode::circular;
  const auto* found = std::find(mode_names.begin(), mode_names.end(), name);
  if (found == mode_names.end()) {
    fail("pad: mode '{}' is not one of {}, replicate, circular", name, comma_separated(mode_names));
  }
  return static_cast<PadMode>(found - mode_names.begin());
}

std::string to_string(PadMode mode) { return std::string(mode_names[static_cast<size_t>(mode)]); }

namespace detail {
namespace {

int64_t width_of(const Pad& pad, int axis, int side) { return pad.widths[2 * axis + side].hint(); }

bool crops_first(const Pad& pad) { return pad.crop_first && pad.mode == PadMode::wrap; }

/// "width, left side"
std::string side_name(const Pad& pad, int axis, int side) {
  constexpr std::array axis_names{"width", "height", "depth"};
  constexpr std::array side_names{"left", "right", "top", "bottom", "front", "back"};
  const Ints& axes = pad.spatial_axes;
  const int64_t from_last = axes.end() - std::find(axes.begin(), axes.end(), axis) - 1;
  if (from_last < 0) return side == 0 ? "before" : "after";
  return text("{}, {} side", axes.size() == 1 ? "length" : axis_names[from_last], side_names[2 * from_last + side]);
}

void check_attributes(const Pad& pad, const Array& x) {
  check(std::ssize(pad.widths) == 2 * int64_t{x.rank()}, "pad: the input {} needs {} widths, two per axis, not {}", x,
        2 * x.rank(), pad.widths);
  const size_t constants = pad.constant_values.size();
  check(constants <= 2 || constants == pad.widths.size(),
        "pad: constant_values has {} entries; give one, a pair, or a pair for each of {} axes", constants, x.rank());
  check(constants == 0 || pad.mode == PadMode::constant || pad.fill_empty,
        "pad: constant_values is an option of mode constant, not of {}", pad.mode);
  check(pad.reflect_type == ReflectType::even || pad.mode == PadMode::reflect || pad.mode == PadMode::symmetric,
        "pad: reflect_type is an option of modes reflect and symmetric, not of {}", pad.mode);
  check(pad.spatial_axes.size() <= 3, "pad: spatial_axes {} must have at most 3 entries", pad.spatial_axes);
  normalize_axes("pad", pad.spatial_axes, x.rank());
}

void check_width(const Pad& pad, int axis, int side, int64_t size) {
  const int64_t width = width_of(pad, axis, side);
  if (width == any_size) return;
  check(width >= 0 || pad.crop, "pad: width {} on axis {} is negative; set crop to cut the axis", width, axis);
  if (pad.reflect_once && pad.mode == PadMode::reflect && size != any_size && width > 0 && width >= size) {
    fail("pad: reflect width {} on axis {} ({}) must be less than its size {}", width, axis, side_name(pad, axis, side),
         size);
  }
}

int64_t padded_size(const Pad& pad, int axis, int64_t size) {
  check_width(pad, axis, 0, size);
  check_width(pad, axis, 1, size);
  const int64_t before = width_of(pad, axis, 0);
  const int64_t after = width_of(pad, axis, 1);
  const int64_t result = add_sizes("pad", add_sizes("pad", size, after), before);
  if (result == any_size) return result;
  check(result >= 0, "pad: widths ({}, {}) on axis {} crop more than its size {}", before, after, axis, size);
  if (result == 0) return result;
  check(size > 0 || pad.mode == PadMode::constant || pad.fill_empty,
        "pad: axis {} is empty, so mode {} has nothing to extend it with; only constant can", axis, pad.mode);
  check(size == 0 || !crops_first(pad) || size + std::min(before, after) > 0,
        "pad: widths ({}, {}) on axis {} crop all of its size {}, and leave nothing to wrap", before, after, axis,
        size);
  return result;
}

/// The mode that fills a result that is not empty.
PadMode mode_for(const Pad& pad, const Array& x) {
  return std::count(x.sizes.begin(), x.sizes.end(), 0) > 0 ? PadMode::constant : pad.mode;
}

PaddedAxis padded_axis(const Pad& pad, int axis, const Array& x) {
  PaddedAxis result{.mode = mode_for(pad, x), .size = x.sizes[axis], .before = width_of(pad, axis, 0)};
  if (crops_first(pad) && result.mode == PadMode::wrap) {
    result.first = std::max<int64_t>(0, -result.before);
    result.size += std::min<int64_t>(0, width_of(pad, axis, 1)) - result.first;
    result.before += result.first;
  }
  return result;
}

/// An odd reflection is the even one, negated at each edge, plus multiples of the two values at the edges.
void add_odd_runs(AxisMap& map, Run run, int64_t reflections, int64_t size, bool is_bool) {
  const double flipped = reflections % 2 != 0 ? 1 : 0;
  const auto add = [&](int64_t from, int64_t step, double weight) {
    run.from = from;
    run.from_step = step;
    // NumPy turns each reflection of bools back into bools, so their terms never cancel.
    run.weight = is_bool ? 1 : weight;
    if (weight != 0) map.push_back(run);
  };
  add(run.from, run.from_step, 1 - 2 * flipped);
  add(0, 0, flipped - static_cast<double>(reflections));
  add(size - 1, 0, flipped + static_cast<double>(reflections));
}

const bool registered = register_ops<Pad, Adjoint<Pad>>();

}  // namespace

Attributes Pad::attributes() {
  return {{"widths", &widths},
          {"mode", Choice(&mode, mode_names)},
          {"constant_values", &constant_values},
          {"reflect_type", Choice(&reflect_type, reflect_type_names)},
          {"crop", &crop},
          {"reflect_once", &reflect_once},
          {"crop_first", &crop_first},
          {"fill_empty", &fill_empty},
          {"spatial_axes", &spatial_axes}};
}

Outputs Pad::infer(Arrays inputs) const {
  const Array& x = inputs[0];
  check_attributes(*this, x);
  Ints sizes;
  for (int axis = 0; axis < x.rank(); ++axis) sizes.push_back(padded_size(*this, axis, x.sizes[axis]));
  const bool is_filled = mode_for(*this, x) == PadMode::constant && std::count(sizes.begin(), sizes.end(), 0) == 0;
  if (mode == PadMode::constant || is_filled) {
    for (const Scalar& value : constant_values) {
      check(value.fits(x.dtype), "pad: constant {} does not fit in {}", value, x.dtype);
    }
  }
  return {dense_like(name, x, x.dtype, std::move(sizes))};
}

std::optional<int64_t> Pad::view(const Array& input, Array& output) const {
  if (output.count() == 0) return {};
  if (std::any_of(widths.begin(), widths.end(), [](const Dim& width) { return width.hint() > 0; })) return {};
  int64_t offset = 0;
  for (int axis = 0; axis < input.rank(); ++axis) offset -= width_of(*this, axis, 0) * input.strides[axis];
  output.strides = input.strides;
  return offset;
}

Kernel Pad::prepare(Arrays inputs, Arrays outputs) const {
  const Array& x = inputs[0];
  if (outputs[0].count() == 0) return [](Arrays, Arrays) {};
  if (reflect_type == ReflectType::odd && x.count() > 0) return cpu::resample_kernel(maps_of(*this, x, outputs[0]));

  std::vector<PaddedAxis> axes(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) axes[axis] = padded_axis(*this, axis, x);
  std::vector<Scalar> constants(mode_for(*this, x) == PadMode::constant ? widths.size() : 0);
  if (!constant_values.empty()) {
    for (size_t i = 0; i < constants.size(); ++i) constants[i] = constant_values[i % constant_values.size()];
  }
  return [axes = std::move(axes), constants = std::move(constants)](Arrays from, Arrays to) {
    cpu::pad(from[0], to[0], axes, constants);
  };
}

Tensors Pad::gradient(const Backward& backward) const {
  if (mode != PadMode::constant) return adjoint_of(linear_part(), backward);
  // Cropping the border off again is a view.
  Pad undo{.crop = true};
  for (const Dim& width : widths) undo.widths.push_back(-width);
  return {call(std::move(undo), {backward.grad()})};
}

AxisMap Pad::map(int axis, const Array& input, const Array& output) const {
  const PaddedAxis source = padded_axis(*this, axis, input);
  AxisMap runs;
  for (int64_t to = 0; to < output.sizes[axis];) {
    const Stretch stretch = source.at(to);
    const int64_t length = std::min(stretch.length, output.sizes[axis] - to);
    const Run run{.to = to, .from = stretch.from, .length = length, .from_step = stretch.step};
    if (reflect_type == ReflectType::odd) {
      add_odd_runs(runs, run, stretch.reflections, source.size, input.dtype == bool_);
    } else if (stretch.from >= 0) {
      runs.push_back(run);
    }
    to += length;
  }
  return runs;
}

Pad Pad::linear_part() const {
  Pad linear = *this;
  linear.constant_values.clear();
  return linear;
}

}  // namespace detail
}  // namespace brim
