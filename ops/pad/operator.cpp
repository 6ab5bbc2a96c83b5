#include "brim/ops/pad/operator.h"

#include "brim/framework/tensor_impl.h"
#include "brim/ops/engine/separable.h"
#include "brim/ops/pad/computed.h"

namespace brim {
namespace {

constexpr const auto& mode_names = detail::pad_mode_names;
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

bool adds_constants(PadMode mode) { return mode == PadMode::constant || mode == PadMode::empty; }

/// An option with `count` entries. `owners` names the modes that have it.
inline void check_option(const Pad& pad, std::string_view option, size_t count, bool is_own, std::string_view owners) {
  if (count == 0) return;
  check(is_own, "pad: {} is an option of {}, not of {}", option, owners, pad.mode);
  check(count <= 2 || count == pad.widths.size(),
        "pad: {} has {} entries; give one, a pair, or a pair for each of {} axes", option, count,
        pad.widths.size() / 2);
}

void check_attributes(const Pad& pad, const Array& x) {
  check(std::ssize(pad.widths) == 2 * int64_t{x.rank()}, "pad: the input {} needs {} widths, two per axis, not {}", x,
        2 * x.rank(), pad.widths);
  check(!pad.fill_empty || pad.mode <= PadMode::wrap, "pad: fill_empty is for the modes that copy, not for {}",
        pad.mode);
  check_option(pad, "constant_values", pad.constant_values.size(), pad.mode == PadMode::constant || pad.fill_empty,
               "mode constant");
  check_option(pad, "reflect_type", pad.reflect_type == ReflectType::odd ? 1 : 0,
               pad.mode == PadMode::reflect || pad.mode == PadMode::symmetric, "modes reflect and symmetric");
  check_option(pad, "stat_length", pad.stat_length.size(), is_statistic(pad.mode),
               "modes maximum, minimum, mean and median");
  check_option(pad, "end_values", pad.end_values.size(), pad.mode == PadMode::linear_ramp, "mode linear_ramp");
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
  const int64_t before = width_of(pad, axis, 0);
  const int64_t after = width_of(pad, axis, 1);
  if (before == 0 && after == 0) return size;
  if (std::min(before, after) < 0 || std::max(before, after) >= size) {
    check_width(pad, axis, 0, size);
    check_width(pad, axis, 1, size);
  }
  const int64_t result = add_sizes("pad", add_sizes("pad", size, after), before);
  if (result == any_size) return result;
  check(result >= 0, "pad: widths ({}, {}) on axis {} crop more than its size {}", before, after, axis, size);
  if (result == 0) return result;
  check(size > 0 || adds_constants(pad.mode) || pad.fill_empty,
        "pad: axis {} is empty, so mode {} has nothing to extend it with; only constant and empty can", axis, pad.mode);
  check(size == 0 || !crops_first(pad) || size + std::min(before, after) > 0,
        "pad: widths ({}, {}) on axis {} crop all of its size {}, and leave nothing to wrap", before, after, axis,
        size);
  return result;
}

/// The mode that fills a result that is not empty.
PadMode mode_for(const Pad& pad, const Array& x) {
  return pad.mode == PadMode::empty || std::count(x.sizes.begin(), x.sizes.end(), 0) > 0 ? PadMode::constant : pad.mode;
}

SmallVector<PaddedAxis, 6> padded_axes(const Pad& pad, const Array& x) {
  SmallVector<PaddedAxis, 6> axes(x.rank(), {.mode = mode_for(pad, x)});
  for (int axis = 0; axis < x.rank(); ++axis) {
    PaddedAxis& result = axes[axis];
    result.size = x.sizes[axis];
    result.before = width_of(pad, axis, 0);
    if (!crops_first(pad) || result.mode != PadMode::wrap) continue;
    result.first = std::max<int64_t>(0, -result.before);
    result.size += std::min<int64_t>(0, width_of(pad, axis, 1)) - result.first;
    result.before += result.first;
  }
  return axes;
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

/// Eagerly, or in a plan, a width that looks unknown is just the least int64.
void check_known(const Pad& pad) {
  for (const Dim& width : pad.widths) check(width.hint() != any_size, "pad: width {} overflows 64 bits", any_size);
}

struct PadGradient : Adjoint<Pad> {
  Outputs infer(Arrays inputs) const {
    check(!is_computed(forward.mode), "{}: this is for the modes that copy, not for {}", name, forward.mode);
    return Adjoint::infer(inputs);
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const {
    check_known(forward);
    const Array& result = outputs[0];
    if (!kernels::pad_gradient.has(result.device) || forward.reflect_type == ReflectType::odd ||
        inputs[0].count() == 0 || result.count() == 0) {
      return Adjoint::prepare(inputs, outputs);
    }
    const Kernel kernel = kernels::pad_gradient[result.device](inputs[0], result, padded_axes(forward, result));
    return kernel ? kernel : Adjoint::prepare(inputs, outputs);
  }
};

BRIM_AT_STARTUP { register_ops<Pad, PadGradient>(); }

}  // namespace

template <>
Traits DefinedOp<Pad>::traits() const {
  Traits traits = Pad::traits;
  if (is_computed(definition_.mode)) traits.keeps = Keeps::output(0);
  if (is_computed(definition_.mode) && definition_.crop) traits.keeps = Keeps::input(0);
  return traits;
}

Attributes Pad::attributes() {
  return {{"widths", &widths},
          {"mode", Choice(&mode, mode_names)},
          {"constant_values", &constant_values},
          {"reflect_type", Choice(&reflect_type, reflect_type_names)},
          {"crop", &crop},
          {"reflect_once", &reflect_once},
          {"crop_first", &crop_first},
          {"fill_empty", &fill_empty},
          {"spatial_axes", &spatial_axes},
          {"stat_length", &stat_length},
          {"end_values", &end_values}};
}

Outputs Pad::infer(Arrays inputs) const {
  const Array& x = inputs[0];
  check_attributes(*this, x);
  Ints sizes(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) sizes[axis] = padded_size(*this, axis, x.sizes[axis]);
  for (const Scalar& value : constant_values) {
    const bool is_filled = mode_for(*this, x) == PadMode::constant && std::count(sizes.begin(), sizes.end(), 0) == 0;
    if (mode != PadMode::constant && !is_filled) break;
    check(value.fits(x.dtype), "pad: constant {} does not fit in {}", value, x.dtype);
  }
  if (is_computed(mode)) check_computed_pad(*this, x);
  Outputs outputs;
  outputs.push_back(dense_array(name, x.dtype, x.device, std::move(sizes), memory_order(x)));
  return outputs;
}

std::optional<Tensors> Pad::expand(std::span<const Tensor> inputs) const {
  check_known(*this);
  if (!is_computed(mode)) return {};
  if (array_of(inputs[0]).count() > 0) return Tensors{computed_pad(*this, inputs[0])};
  return call_all(Pad{.widths = widths, .crop = crop}, inputs);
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
  if (reflect_type == ReflectType::odd && x.count() > 0) {
    return kernels::resample[outputs[0].device](maps_of(*this, x, outputs[0]), -0.0);
  }
  return kernels::pad[x.device](x, outputs[0], padded_axes(*this, x), constant_values);
}

void Pad::run(Arrays inputs, Arrays outputs) const {
  const Array& x = inputs[0];
  const bool copies = reflect_type == ReflectType::even && outputs[0].count() > 0;
  if (copies && kernels::pad_if_small.has(x.device) &&
      kernels::pad_if_small[x.device](x, outputs[0], padded_axes(*this, x))) {
    return;
  }
  prepare(inputs, outputs)(inputs, outputs);
}

Capabilities Pad::capabilities(Arrays inputs) const {
  const Array output = infer(inputs)[0];
  const bool only_copies = !is_computed(mode) && reflect_type == ReflectType::even && constant_values.size() <= 1;
  if (!only_copies || inputs[0].count() == 0 || output.count() == 0) return {};
  const bool has_constant = mode == PadMode::constant && !constant_values.empty();
  return {.gather = Gather{maps_of(*this, inputs[0], output), has_constant ? constant_values[0] : Scalar(0)}};
}

Tensors Pad::gradient(const Backward& backward) const {
  if (is_computed(mode)) return {computed_pad_gradient(*this, backward)};
  if (!adds_constants(mode)) return {call(PadGradient{{linear_part(), backward.shape()}}, {backward.grad()})};
  // Cropping the border off again is a view.
  Pad undo{.crop = true};
  for (const Dim& width : widths) undo.widths.push_back(-width);
  return {call(std::move(undo), {backward.grad()})};
}

AxisMap Pad::map(int axis, const Array& input, const Array& output) const {
  const PaddedAxis source = padded_axes(*this, input)[axis];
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
