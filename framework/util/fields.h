#pragma once

#include <string_view>
#include <tuple>
#include <typeinfo>
#include <utility>

#include "brim/framework/util/small_vector.h"

// Reaches the fields of an option struct by name. So the struct alone holds their names, order and defaults, and
// Python, printing and checkpoints need no copy of them.
namespace brim::detail {

/// A variable of any type, with its name.
struct Field {
  std::string_view name;
  const std::type_info* type = nullptr;
  void* value = nullptr;

  /// Null unless it is a T.
  template <class T>
  T* as() const {
    return *type == typeid(T) ? static_cast<T*>(value) : nullptr;
  }
};

using Fields = SmallVector<Field, 12>;

/// References to the fields. A struct has as many as the longest list of initialisers that it takes.
template <class T>
constexpr auto tie_fields(T& options) {
#define BRIM_TIE(...)            \
  auto& [__VA_ARGS__] = options; \
  return std::tie(__VA_ARGS__)
  // clang-format off
  if constexpr (!std::is_aggregate_v<T> || std::is_empty_v<T>) { return std::tuple(); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f, g, h, i, j, k); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f, g, h, i, j); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f, g, h, i); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f, g, h); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f, g); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e, f); }
  else if constexpr (requires { T{{}, {}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d, e); }
  else if constexpr (requires { T{{}, {}, {}, {}}; }) { BRIM_TIE(a, b, c, d); }
  else if constexpr (requires { T{{}, {}, {}}; }) { BRIM_TIE(a, b, c); }
  else if constexpr (requires { T{{}, {}}; }) { BRIM_TIE(a, b); }
  else { BRIM_TIE(a); }
  // clang-format on
#undef BRIM_TIE
}

// C++20 cannot name a field. But the address of one can be a template argument, which the compiler then prints in
// __PRETTY_FUNCTION__, and `field_name` cuts the name from that.

/// Only the addresses of its fields are used.
template <class T>
inline T specimen{};

/// Before Clang 18, the address of a field can be a template argument only within a struct.
template <class T>
struct Address {
  const T* pointer;
};

/// GCC and Clang both spell the argument out, as in "... {&specimen.momentum}]".
template <auto Argument>
const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

inline std::string_view last_identifier(std::string_view signature) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  signature = signature.substr(0, signature.find_last_of(letters) + 1);
  return signature.substr(signature.find_last_not_of(letters) + 1);
}

template <class T, size_t Index>
std::string_view field_name() {
  using Type = std::remove_reference_t<decltype(std::get<Index>(tie_fields(specimen<T>)))>;
  static const std::string_view name =
      last_identifier(signature_with<Address<Type>{&std::get<Index>(tie_fields(specimen<T>))}>());
  return name;
}

/// Calls `visit(name, field, its default)` for each field.
template <class T, class Visit>
void for_each_field(T& options, const Visit& visit) {
  using Options = std::remove_const_t<T>;
  const Options defaults{};
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    (visit(field_name<Options, Index>(), std::get<Index>(tie_fields(options)), std::get<Index>(tie_fields(defaults))),
     ...);
  }(std::make_index_sequence<std::tuple_size_v<decltype(tie_fields(options))>>());
}

template <class T>
Fields fields_of(T& options, Fields earlier = {}) {
  for_each_field(options, [&](std::string_view name, auto& field, const auto& /*usual*/) {
    earlier.push_back({name, &typeid(field), &field});
  });
  return earlier;
}

}  // namespace brim::detail
