#pragma once

#include "brim/framework/op.h"
#include "brim/ops/axis_map.h"
#include "brim/ops/padded_axis.h"

namespace brim::detail {

/// The one operator behind `pad`, `nn::pad` and the pad layers.
struct Pad {
  static constexpr std::string_view name = "pad";
  static constexpr std::string_view gradient_name = "pad_gradient";
  static constexpr Traits traits{.attribute_input = "widths"};

  /// Before and after, for each axis in turn.
  Shape widths;
  PadMode mode = PadMode::constant;
  /// None for zero, one, a pair, or one for each width.
  std::vector<Scalar> constant_values;
  ReflectType reflect_type = ReflectType::even;
  /// Allows negative widths.
  bool crop = false;

  // The rules of `nn::pad` that depend on sizes.
  /// In `reflect`, a width must be less than its axis.
  bool reflect_once = false;
  /// `wrap` repeats what is left after cropping.
  bool crop_first = false;
  /// An empty axis grows by the constants, whatever the mode.
  bool fill_empty = false;
  /// The axes that messages call depth, height and width, or length if there is one.
  Ints spatial_axes;

  Attributes attributes();
  Outputs infer(Arrays inputs) const;
  std::optional<int64_t> view(const Array& input, Array& output) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Tensors gradient(const Backward& backward) const;

  AxisMap map(int axis, const Array& input, const Array& output) const;
  Pad linear_part() const;
};

}  // namespace brim::detail
