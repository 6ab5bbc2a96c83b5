#pragma once

#include <string_view>

namespace brim::detail {

/// Throws the present exception again. If it is about a type or a value, it starts with `function`.
[[noreturn]] void rethrow_as(std::string_view function);

/// Runs the body of a composed function, whose errors then name it and not an operator within.
template <class Body>
auto named_after(std::string_view function, const Body& body) {
  try {
    return body();
  } catch (...) {
    rethrow_as(function);
  }
}

}  // namespace brim::detail
