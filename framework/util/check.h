#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>

#include "brim/framework/error.h"

namespace brim::detail {

// Left in, a number would reach `to_string` as a Scalar, and a string as a Device.
template <class T>
concept HasText =
    !std::is_arithmetic_v<T> && !std::convertible_to<const T&, std::string_view> && requires(const T& value) {
      { to_string(value) } -> std::same_as<std::string>;
    };

/// Brim's own types appear in messages through their `to_string`.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (HasText<T>) {
    return to_string(value);
  } else {
    return (value);
  }
}

/// Out of line, so that no other file has to compile fmt's large header.
std::string formatted(std::string_view pattern, fmt::format_args args);

template <class... Args>
std::string text(std::string_view pattern, const Args&... args) {
  // fmt takes its arguments as lvalues, which the lambda makes of the temporaries.
  return
      [&](const auto&... values) { return formatted(pattern, fmt::make_format_args(values...)); }(printable(args)...);
}

template <class E = ValueError, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view pattern, const Args&... args) {
  throw E(text(pattern, args...));
}

/// Throws E unless the condition holds. The arguments are formatted only on failure.
template <class E = ValueError, class... Args>
void check(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) [[unlikely]]
    fail<E>(pattern, args...);
}

/// The items' texts with commas between them.
template <class Range>
std::string comma_separated(const Range& items) {
  std::string result;
  const char* separator = "";
  for (const auto& item : items) {
    result += text("{}{}", separator, item);
    separator = ", ";
  }
  return result;
}

}  // namespace brim::detail

namespace brim {
using detail::check;
using detail::comma_separated;
using detail::fail;
using detail::text;
}  // namespace brim
