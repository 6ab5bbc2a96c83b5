#pragma once

#include <tuple>

#include "brim/autograd/autograd.h"
#include "brim/graph/tree.h"

namespace brim {

namespace detail {
void check_flat_consistency(const TensorFunction& function, const Tensors& inputs);
}

/// Runs a module or function eagerly and as a graph, and compares results, gradients and changes of state. Throws a
/// ValueError that names the first node that differs. Leaves all state as it found it.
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
  detail::check_flat_consistency(flat, detail::tensors_in(arguments, key));
}

}  // namespace brim
