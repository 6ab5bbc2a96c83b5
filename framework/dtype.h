#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "brim/framework/util/half.h"

namespace brim {

enum class DType : uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
using enum DType;

inline constexpr std::array all_dtypes{bool_,  int8,    int16,    int32,   int64,   uint8,     uint16,    uint32,
                                       uint64, float16, bfloat16, float32, float64, complex64, complex128};

constexpr bool is_signed_integer(DType dtype) { return dtype >= int8 && dtype <= int64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= uint8 && dtype <= uint64; }
constexpr bool is_integer(DType dtype) { return dtype >= int8 && dtype <= uint64; }
constexpr bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_floating(DType dtype) { return dtype >= float16 && dtype <= float64; }
constexpr bool is_complex(DType dtype) { return dtype >= complex64; }
/// Floating or complex: the dtypes that can have a gradient.
constexpr bool is_inexact(DType dtype) { return dtype >= float16; }

constexpr int64_t item_size(DType dtype) {
  constexpr std::array<int8_t, all_dtypes.size()> sizes{1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return sizes[static_cast<size_t>(dtype)];
}

/// The dtype in which arithmetic on `dtype` runs.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? float32 : dtype; }

/// The dtype of a complex number's parts; any other dtype stays.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == complex64 ? float32 : float64;
}

std::string to_string(DType dtype);
DType parse_dtype(std::string_view name);

/// The smallest dtype for both, by PyTorch's rules. uint64 with a signed integer is a TypeError.
DType promote_types(DType a, DType b);

/// The result of `strong` with an operand, such as a scalar, that counts only if it is of a higher kind.
DType promote_weak(DType strong, DType weak);

template <class T>
concept ComplexElement = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;
template <class T>
concept HalfElement = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
/// A C++ type that a tensor can hold.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || HalfElement<T> || ComplexElement<T>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + std::countr_zero(sizeof(T)));
  } else if constexpr (HalfElement<T>) {
    return std::is_same_v<T, Float16> ? float16 : bfloat16;
  } else if constexpr (ComplexElement<T>) {
    return sizeof(T) == 8 ? complex64 : complex128;
  } else {
    return sizeof(T) == 4 ? float32 : float64;
  }
}

}  // namespace brim
