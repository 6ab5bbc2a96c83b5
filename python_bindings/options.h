#pragma once

#include "brim/nn/layers/activation.h"
#include "brim/nn/layers/convolution.h"
#include "brim/nn/layers/reshaping.h"
#include "convert.h"

// The options that layers and their functions share.
namespace brim::python {

template <>
struct Convert<nn::ConvPadding> {
  static constexpr auto name = const_name("brim._types.Sizes | str");
  static nn::ConvPadding from(nb::handle object) {
    if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
    return python::from<Ints>(object);
  }
};

inline nn::GeluApproximation parse_approximation(const std::string& name) {
  return parse_choice<nn::GeluApproximation>("approximate", name, {"none", "tanh"});
}

/// PyTorch's modes name the rank too: "bilinear" is `linear` on two spatial axes.
inline nn::InterpolateOptions interpolate_options(const std::optional<Shape>& size, nb::handle scale_factor,
                                                  const std::string& mode, std::optional<bool> align_corners) {
  using enum ResizeMode;
  const auto choice = parse_choice<size_t>("mode", mode, {"nearest", "linear", "bilinear", "trilinear", "bicubic"});
  nn::InterpolateOptions options{.mode = std::array{nearest, linear, linear, linear, cubic}[choice],
                                 .align_corners = align_corners.value_or(false)};
  if (size) options.size.append(size->begin(), size->end());
  if (is_list(scale_factor)) {
    for (const nb::handle factor : scale_factor) options.scale_factor.push_back(from<double>(factor));
  } else if (!scale_factor.is_none()) {
    options.scale_factor.push_back(from<double>(scale_factor));
  }
  return options;
}

}  // namespace brim::python
