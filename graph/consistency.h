#pragma once

#include <tuple>

#include "brim/autograd/autograd.h"
#include "brim/graph/tree.h"

namespace brim {

namespace detail {
void check_flat_consistency(const TensorFunction& function, const Tensors& inputs);
/// `sides` names the two in the message.
void check_same_outputs(const Tensors& expected, const Tensors& found, std::string_view sides);
}  // namespace detail

/// Runs a module or function eagerly, as a new graph, and as its next call would, with the traces that it has now.
/// Compares results, gradients and changes of state, and for a module the results of its export too. Throws a
/// ValueError that says where they differ. Leaves all state as it found it.
/// Gradients are those of the parameters and of the inputs that require one.
template <class Function, class... Args>
void check_consistency(const Function& function, const Args&... args) {
  std::tuple<std::decay_t<const Args>...> arguments{args...};
  std::string key;
  const auto flat = [&](const Tensors& inputs) {
    auto given = arguments;
    detail::replace_tensors(given, inputs);
    if constexpr (std::is_void_v<decltype(std::apply(function, given))>) {
      std::apply(function, given);
      return Tensors();
    } else {
      auto result = std::apply(function, given);
      return detail::tensors_in(result, key);
    }
  };
  const Tensors inputs = detail::tensors_in(arguments, key);
  detail::check_flat_consistency(flat, inputs);
  if constexpr (requires { check_export(function, inputs); }) check_export(function, inputs);
}

}  // namespace brim
