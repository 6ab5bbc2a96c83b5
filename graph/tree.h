#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "brim/framework/tensor.h"

namespace brim::detail {

/// Calls `visit` on each defined tensor within nested tuples, pairs, vectors, arrays, maps and optionals, and appends
/// to `key` everything else: the structure and the plain values.
template <class T, class Visit>
void walk_tree(T& value, std::string& key, const Visit& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_base_of_v<Tensor, Plain>) {
    key += value.defined() ? 't' : 'u';
    if (value.defined()) visit(value);
  } else if constexpr (std::is_convertible_v<T&, std::string_view>) {
    const std::string_view letters = value;
    key.append(std::to_string(letters.size())).append(":").append(letters);
  } else if constexpr (std::is_arithmetic_v<Plain> || std::is_enum_v<Plain> || std::is_same_v<Plain, Device>) {
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else if constexpr (std::is_same_v<Plain, Scalar>) {
    key.append(to_string(value.default_dtype())).append(to_string(value)).append(";");
  } else if constexpr (std::is_same_v<Plain, Dim>) {
    const int64_t number = value;
    value = number;  // a size that leaves a graph is a plain number, and so is guarded
    walk_tree(number, key, visit);
  } else if constexpr (requires { value.has_value(); }) {
    key += value.has_value() ? 's' : 'n';
    if (value.has_value()) walk_tree(*value, key, visit);
  } else if constexpr (requires { value.begin(); }) {
    key.append(std::to_string(value.size())).append("[");
    for (auto& item : value) walk_tree(item, key, visit);
  } else {
    static_assert(
        requires { std::tuple_size<Plain>::value; },
        "a hybridized function takes and returns tensors, numbers, strings and containers of them; "
        "let it capture anything else");
    std::apply([&](auto&... items) { (walk_tree(items, key, visit), ...); }, value);
  }
}

/// Marks where a tensor belongs in a structure.
Tensor placeholder();

template <class T>
Tensors tensors_in(T& tree, std::string& key) {
  Tensors tensors;
  walk_tree(tree, key, [&](const Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

/// Replaces the tensors of `tree`, in the order of `tensors_in`.
template <class T>
void replace_tensors(T& tree, const Tensors& tensors) {
  std::string key;
  size_t next = 0;
  walk_tree(tree, key, [&](Tensor& tensor) { tensor = tensors[next++]; });
}

}  // namespace brim::detail
