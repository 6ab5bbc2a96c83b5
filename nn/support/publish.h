#pragma once

#include <array>

#include "brim/framework/catalog.h"
#include "brim/framework/util/check.h"
#include "brim/nn/module.h"
#include "brim/nn/support/per_axis.h"

// How layers show themselves: to Python, through the catalog, and in print.
namespace brim::detail {

/// `Args` are the types that the layer's constructor takes.
template <class Layer, class... Args>
Entry& publish_layer(std::string name, std::string arguments, std::string doc) {
  const auto make =
      +[](const Args&... args) -> std::shared_ptr<nn::Module> { return std::make_shared<Layer>(args...); };
  Entry& entry = publish(Section::layers, std::move(name), std::move(arguments), make, std::move(doc));
  if constexpr (requires { &Layer::weight; }) entry.base = "WeightedLayer";
  if constexpr (requires { &Layer::running_mean; }) entry.base = "RunningNorm";
  return entry;
}

/// A function, and a layer that takes the arguments which follow the function's input.
template <class Layer, class... Args>
void publish_both(const char* layer, const char* name, const char* arguments,
                  Tensor (*function)(const Tensor&, Args...), const char* doc) {
  publish(Section::functional, name, text("input, {}", arguments), function, doc);
  publish_layer<Layer, std::decay_t<Args>...>(layer, arguments, doc);
}

inline constexpr std::array spatial_axes{"length", "height, width", "depth, height, width"};

/// The functions "conv1d" to "conv3d". Here and below, "{}" in `doc` stands for the spatial axes.
template <class Function>
void publish_ranks(const char* stem, const char* arguments, const std::array<Function, 3>& functions, const char* doc) {
  for (int i = 0; i < 3; ++i) {
    publish(Section::functional, text("{}{}d", stem, i + 1), arguments, functions[i], text(doc, spatial_axes[i]));
  }
}

/// The layers "Conv1d" to "Conv3d". One size shows as a tuple with `per_axis` entries for each axis.
template <template <int> class Layer, class... Args>
void publish_ranks(const char* stem, const char* arguments, const char* doc, int per_axis = 0) {
  const std::array publishers{publish_layer<Layer<1>, Args...>, publish_layer<Layer<2>, Args...>,
                              publish_layer<Layer<3>, Args...>};
  for (int i = 0; i < 3; ++i) {
    publishers[i](text("{}{}d", stem, i + 1), arguments, text(doc, spatial_axes[i])).tuple_length = per_axis * (i + 1);
  }
}

template <class T>
std::string option_text(std::string_view name, const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(spell(*spellings_of(name, typeid(T)), static_cast<uint8_t>(value)));
  } else if constexpr (requires { value.has_value(); }) {
    return value ? text("{}", *value) : "none";
  } else if constexpr (std::same_as<T, nn::PerAxis<Dim>>) {
    return to_string(Shape(value.begin(), value.end()));
  } else if constexpr (std::same_as<T, nn::PerAxis<double>>) {
    return text("({})", comma_separated(value));
  } else {
    return text("{}", value);
  }
}

/// For `extra_repr`: the values, and of an option struct the fields that differ from their defaults.
template <class... Args>
std::string arguments_text(const Args&... args) {
  std::vector<std::string> parts;
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_aggregate_v<T>) {
      for_each_field(value, [&](std::string_view name, const auto& option, const auto& usual) {
        const std::string shown = option_text(name, option);
        if (shown != option_text(name, usual)) parts.push_back(text("{}={}", name, shown));
      });
    } else {
      parts.push_back(text("{}", value));
    }
  };
  (add(args), ...);
  return comma_separated(parts);
}

}  // namespace brim::detail
