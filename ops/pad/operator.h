#pragma once

#include "brim/ops/define.h"
#include "brim/ops/kernels.h"

namespace brim::detail {

inline constexpr std::array<std::string_view, 11> pad_mode_names{
    "constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median", "linear_ramp", "empty"};

/// The one operator behind `pad`, `nn::pad`, `pad_image` and the pad layers.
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
  // Like `constant_values`: none, one, a pair, or one for each width.
  Ints stat_length;
  std::vector<Scalar> end_values;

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
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const;
  std::optional<int64_t> view(const Array& input, Array& output) const;
  void run(Arrays inputs, Arrays outputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Capabilities capabilities(Arrays inputs) const;
  Tensors gradient(const Backward& backward) const;

  AxisMap map(int axis, const Array& input, const Array& output) const;
  Pad linear_part() const;
};

/// What the gradient reads depends on the mode.
template <>
Traits DefinedOp<Pad>::traits() const;

}  // namespace brim::detail
