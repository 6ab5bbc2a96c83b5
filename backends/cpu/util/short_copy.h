#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// A block of `Size` to `2 * Size` bytes takes two moves of a fixed size, which cost less than a call.

namespace brim::detail::cpu {

inline constexpr int64_t longest_short_copy = 64;

template <int64_t Size>
void copy_short(std::byte* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, Size);
  if (bytes > Size) std::memcpy(to + bytes - Size, from + bytes - Size, Size);
}

/// Calls `body.operator()<Size>()` with the size that suits `bytes`, which are 1 to `longest_short_copy`.
template <class Body>
void with_move_size(int64_t bytes, const Body& body) {
  if (bytes >= 32) return body.template operator()<32>();
  if (bytes >= 16) return body.template operator()<16>();
  if (bytes >= 8) return body.template operator()<8>();
  if (bytes >= 4) return body.template operator()<4>();
  if (bytes >= 2) return body.template operator()<2>();
  body.template operator()<1>();
}

}  // namespace brim::detail::cpu
