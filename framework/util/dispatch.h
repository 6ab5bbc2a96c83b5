#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "brim/framework/dtype.h"

namespace brim::detail {

/// Calls `function.operator()<T>()` with the C++ type of `dtype`.
template <class Function>
decltype(auto) with_element_type(DType dtype, const Function& function) {
  // clang-format off
  switch (dtype) {
    case bool_: return function.template operator()<bool>();
    case int8: return function.template operator()<int8_t>();
    case int16: return function.template operator()<int16_t>();
    case int32: return function.template operator()<int32_t>();
    case int64: return function.template operator()<int64_t>();
    case uint8: return function.template operator()<uint8_t>();
    case uint16: return function.template operator()<uint16_t>();
    case uint32: return function.template operator()<uint32_t>();
    case uint64: return function.template operator()<uint64_t>();
    case float16: return function.template operator()<Float16>();
    case bfloat16: return function.template operator()<BFloat16>();
    case float32: return function.template operator()<float>();
    case float64: return function.template operator()<double>();
    case complex64: return function.template operator()<std::complex<float>>();
    case complex128: break;
  }
  // clang-format on
  return function.template operator()<std::complex<double>>();
}

/// An element that is only moved, never read: any dtype of that size may be accessed through it.
template <size_t Size>
struct [[gnu::may_alias]] Bytes {
  unsigned char bytes[Size];
};

/// Calls `function.operator()<Bytes<size>>()`, so that data movement is compiled five times and not fifteen.
template <class Function>
decltype(auto) with_item_size(int64_t size, const Function& function) {
  if (size == 1) return function.template operator()<Bytes<1>>();
  if (size == 2) return function.template operator()<Bytes<2>>();
  if (size == 4) return function.template operator()<Bytes<4>>();
  if (size == 8) return function.template operator()<Bytes<8>>();
  return function.template operator()<Bytes<16>>();
}

/// One element of `astype`. Defined for every input: NaN becomes integer 0, and what overflows int64 saturates there.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (HalfElement<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (ComplexElement<To> && ComplexElement<From>) {
    return To(value);
  } else if constexpr (ComplexElement<To>) {
    return To(convert<typename To::value_type>(value));
  } else if constexpr (ComplexElement<From>) {
    return convert<To>(value.real());
  } else if constexpr (HalfElement<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (value > From(-0x1p63) && value < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    if (std::is_same_v<To, uint64_t> && value > 0 && value < From(0x1p64)) return static_cast<To>(value);
    if (value > 0) return std::numeric_limits<To>::max();
    return value < 0 ? std::numeric_limits<To>::min() : To{};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace brim::detail
