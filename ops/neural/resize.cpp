#include "brim/ops/resize.h"

#include <cmath>
#include <numeric>

#include "brim/ops/elementwise.h"
#include "brim/ops/engine/separable.h"

namespace brim {
namespace detail {
namespace {

constexpr std::array<std::string_view, 3> mode_names{"nearest", "linear", "cubic"};

/// Pillow's 1, in the fixed point that it resizes 8-bit images in.
constexpr int64_t fixed_one = 1 << 22;

/// Visits every output position, those of one phase together: they share their weights, and so form long runs.
template <class Visit>
void for_each_by_phase(int64_t input_size, int64_t output_size, const Visit& visit) {
  const int64_t period = output_size / std::gcd(input_size, output_size);
  for (int64_t phase = 0; phase < period; ++phase) {
    for (int64_t to = phase; to < output_size; to += period) visit(to);
  }
}

AxisMap nearest_map(int64_t input_size, int64_t output_size, double step) {
  // PyTorch finds the source in float32, which decides the ties. Longer axes have positions that float32 lacks.
  const bool fits_float = std::max(input_size, output_size) <= 1 << 24;
  AxisMap map;
  for_each_by_phase(input_size, output_size, [&](int64_t to) {
    const double from = fits_float ? static_cast<float>(to) * static_cast<float>(step) : static_cast<double>(to) * step;
    add_term(map, to, std::min(static_cast<int64_t>(from), input_size - 1), 1);
  });
  return map;
}

/// As ONNX defines it: position `to` has the source `to * numerator / denominator`, rounded down.
AxisMap exact_nearest_map(int64_t input_size, int64_t output_size, double numerator, double denominator) {
  AxisMap map;
  for_each_by_phase(input_size, output_size, [&](int64_t to) {
    const double from = static_cast<double>(to) * numerator / denominator;
    add_term(map, to, std::min(static_cast<int64_t>(from), input_size - 1), 1);
  });
  return map;
}

AxisMap linear_map(int64_t input_size, int64_t output_size, double step, double origin) {
  const auto last = static_cast<double>(input_size - 1);
  AxisMap map;
  for (const int64_t neighbour : {0, 1}) {
    for_each_by_phase(input_size, output_size, [&](int64_t to) {
      const double position = std::clamp((static_cast<double>(to) + origin) * step - origin, 0.0, last);
      const double fraction = position - std::floor(position);
      add_term(map, to, static_cast<int64_t>(position) + neighbour, neighbour == 0 ? 1 - fraction : fraction);
    });
  }
  return map;
}

/// Keys's cubic filter at `distance` from its centre. `slope` is its derivative at 1.
double cubic_weight(double distance, double slope) {
  if (distance < 1) return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  return distance < 2 ? slope * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/// Past the ends, the input repeats its edge.
AxisMap cubic_map(int64_t input_size, int64_t output_size, double step, double origin) {
  AxisMap map;
  for (const int64_t neighbour : {-1, 0, 1, 2}) {
    for_each_by_phase(input_size, output_size, [&](int64_t to) {
      const double position = (static_cast<double>(to) + origin) * step - origin;
      const int64_t from = static_cast<int64_t>(std::floor(position)) + neighbour;
      add_term(map, to, std::clamp<int64_t>(from, 0, input_size - 1),
               cubic_weight(std::abs(static_cast<double>(from) - position), -0.75));
    });
  }
  return map;
}

/// Past the ends, the filter is cut off, and the rest of it counts for more.
AxisMap antialiased_map(int64_t input_size, int64_t output_size, double step, bool is_cubic) {
  const double width = std::max(step, 1.0);
  const double reach = is_cubic ? 2 * width : width;
  AxisMap map;
  for (int64_t to = 0; to < output_size; ++to) {
    const double position = (static_cast<double>(to) + 0.5) * step - 0.5;
    const auto weight = [&](int64_t from) {
      const double distance = std::abs(static_cast<double>(from) - position) / width;
      return is_cubic ? cubic_weight(distance, -0.5) : std::max(0.0, 1 - distance);
    };
    const auto first = std::max<int64_t>(0, static_cast<int64_t>(position - reach));
    const auto last = std::min(input_size - 1, static_cast<int64_t>(position + reach));
    double total = 0;
    for (int64_t from = first; from <= last; ++from) total += weight(from);
    for (int64_t from = first; from <= last; ++from) add_term(map, to, from, weight(from) / total);
  }
  return map;
}

struct Resize {
  static constexpr std::string_view name = "resize";
  static constexpr std::string_view gradient_name = "resize_gradient";
  static constexpr Traits traits{.attribute_input = "sizes"};

  Shape sizes;
  std::vector<Scalar> scale_factors;
  ResizeOptions options;
  /// For the expansion: the input is int32, and the weights are whole multiples of 1 / `fixed_one`.
  bool fixed_point = false;
  /// Mode nearest finds its sources without the rounding errors that PyTorch has.
  bool exact = false;

  Attributes attributes() {
    return {{"sizes", &sizes},
            {"scale_factors", &scale_factors},
            {"mode", Choice(&options.mode, mode_names)},
            {"align_corners", &options.align_corners},
            {"antialias", &options.antialias},
            {"fixed_point", &fixed_point},
            {"exact", &exact}};
  }

  int64_t output_size(int axis, int64_t size) const {
    if (!sizes.empty()) return spatial_entry(sizes, axis).hint();
    const Scalar& given = spatial_entry(scale_factors, axis);
    const auto factor = given.to<double>();
    check(given.fits(float64) && factor > 0 && std::isfinite(factor),
          "resize: scale factor {} must be a finite number above 0", given);
    if (size == any_size) return any_size;
    const double scaled = static_cast<double>(size) * factor;
    check(scaled < 0x1p63, "resize: size {} * {} overflows 64 bits", size, factor);
    return static_cast<int64_t>(scaled);
  }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    const bool blends = options.mode != ResizeMode::nearest;
    check(sizes.empty() != scale_factors.empty(), "resize: give either sizes or scale_factors");
    check_spatial_list(name, x, sizes.empty() ? "scale_factors" : "sizes", sizes.size() + scale_factors.size());
    check(blends || (!options.align_corners && !options.antialias),
          "resize: {} is an option of mode linear or cubic, not of nearest",
          options.antialias ? "antialias" : "align_corners");
    check(!options.align_corners || !options.antialias, "resize: antialias cannot be combined with align_corners");
    check<TypeError>(!fixed_point || (x.dtype == int32 && options.antialias),
                     "resize: fixed_point needs int32 and antialias");
    check<TypeError>(!blends || is_inexact(x.dtype) || fixed_point || (x.dtype == uint8 && options.antialias),
                     "resize: mode {} takes floating or complex input, or with antialias uint8, not {}",
                     mode_names[static_cast<size_t>(options.mode)], x.dtype);
    Ints result = x.sizes;
    for (int axis = 2; axis < x.rank(); ++axis) {
      result[axis] = output_size(axis, x.sizes[axis]);
      check(result[axis] > 0 || result[axis] == any_size, "resize: axis {} of {} would get size {}; the least is 1",
            axis, x.sizes, result[axis]);
    }
    // The terms of a wide filter form no runs, so its axis goes outermost, where each term moves a long block.
    Ints order = memory_order(x);
    std::stable_partition(order.begin(), order.end(),
                          [&](int64_t axis) { return options.antialias && result[axis] != x.sizes[axis]; });
    return {dense_array(name, x.dtype, x.device, std::move(result), order)};
  }

  AxisMap map(int axis, const Array& input, const Array& output) const {
    const int64_t from = input.sizes[axis];
    const int64_t to = output.sizes[axis];
    if (axis < 2 || (from == to && (options.mode == ResizeMode::linear || options.antialias))) return identity_map(to);
    if (exact && options.mode == ResizeMode::nearest) {
      return sizes.empty() ? exact_nearest_map(from, to, 1, spatial_entry(scale_factors, axis).to<double>())
                           : exact_nearest_map(from, to, static_cast<double>(from), static_cast<double>(to));
    }
    const auto blend = options.mode == ResizeMode::cubic ? cubic_map : linear_map;
    if (options.align_corners) {
      return blend(from, to, to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0, 0);
    }
    const double step = sizes.empty() ? 1 / spatial_entry(scale_factors, axis).to<double>()
                                      : static_cast<double>(from) / static_cast<double>(to);
    if (options.antialias) {
      AxisMap blended = antialiased_map(from, to, step, options.mode == ResizeMode::cubic);
      for (Run& run : blended) run.weight = fixed_point ? std::round(run.weight * fixed_one) : run.weight;
      return blended;
    }
    return options.mode == ResizeMode::nearest ? nearest_map(from, to, step) : blend(from, to, step, 0.5);
  }

  /// Wide filters cost less one axis at a time. A network notices the few levels by which bytes could round otherwise,
  /// so those follow Pillow to the bit: the last axis first, in fixed point.
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    if (!options.antialias || fixed_point) return {};
    Tensor x = inputs[0];
    const bool is_bytes = x.dtype() == uint8;
    Ints changed;
    for (int axis = x.ndim() - 1; axis >= 2; --axis) {
      if (output_size(axis, x.size(axis)) != x.size(axis)) changed.push_back(axis);
    }
    if (!is_bytes && changed.size() <= 1) return {};
    for (const int64_t axis : changed) {
      Resize pass{.options = options, .fixed_point = is_bytes};
      for (int other = 2; other < x.ndim(); ++other) {
        if (sizes.empty())
          pass.scale_factors.push_back(other == axis ? spatial_entry(scale_factors, other) : Scalar(1));
        if (!sizes.empty()) pass.sizes.push_back(other == axis ? spatial_entry(sizes, other) : x.size(other));
      }
      x = call(pass, {x.astype(is_bytes ? int32 : compute_dtype(x.dtype()))});
      if (is_bytes) x = clip(floor_divide(x + fixed_one / 2, fixed_one), 0, 255);
    }
    return Tensors{x.astype(inputs[0].dtype())};
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const {
    // A sum that starts from -0.0 keeps the sign of a zero.
    return kernels::resample[outputs[0].device](maps_of(*this, inputs[0], outputs[0]), -0.0);
  }
  Capabilities capabilities(Arrays inputs) const {
    if (options.mode != ResizeMode::nearest || inputs[0].count() == 0) return {};
    return {.gather = Gather{maps_of(*this, inputs[0], infer(inputs)[0])}};
  }
  Tensors gradient(const Backward& backward) const { return adjoint_of(*this, backward); }
};

BRIM_AT_STARTUP { register_ops<Resize, Adjoint<Resize>>(); }

}  // namespace
}  // namespace detail

Tensor resize(const Tensor& x, const Shape& spatial_sizes, const ResizeOptions& options) {
  return detail::call(detail::Resize{.sizes = spatial_sizes, .options = options}, {x});
}

Tensor rescale(const Tensor& x, const std::vector<double>& scale_factors, const ResizeOptions& options) {
  const std::vector<Scalar> factors(scale_factors.begin(), scale_factors.end());
  return detail::call(detail::Resize{.scale_factors = factors, .options = options}, {x});
}

}  // namespace brim
