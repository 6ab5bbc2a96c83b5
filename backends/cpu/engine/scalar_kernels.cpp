// Every instruction for every dtype, as plain loops. float32 mostly runs on the vector kernels.

#include <cmath>

#include "brim/backends/cpu/engine/tile_kernels.h"
#include "brim/framework/util/dispatch.h"

namespace brim::detail::cpu {
namespace {

template <class T, class Function>
TileKernel unary(Function /*function*/) {
  return [](void* out, const void* a, const void*, const void*, int64_t count) {
    using Result = std::invoke_result_t<Function, T>;
    for (int64_t i = 0; i < count; ++i) static_cast<Result*>(out)[i] = Function()(static_cast<const T*>(a)[i]);
  };
}

template <class T, class Function>
TileKernel binary(Function /*function*/) {
  return [](void* out, const void* a, const void* b, const void*, int64_t count) {
    using Result = std::invoke_result_t<Function, T, T>;
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Result*>(out)[i] = Function()(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
    }
  };
}

template <class T>
void select_tile(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = static_cast<const T*>(static_cast<const bool*>(condition)[i] ? a : b)[i];
  }
}

/// Unsigned arithmetic wraps, where signed overflow would be undefined.
template <class T>
auto wrapping(T value) {
  return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(value);
}

template <class T>
bool is_negative(T value) {
  if constexpr (std::is_signed_v<T>) return value < 0;
  return false;
}

/// The quotient rounded down, and the remainder with the divisor's sign.
template <class T>
std::pair<T, T> divide_down(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return {0, 0};
    if (std::is_signed_v<T> && b == T(-1)) return {T(0 - wrapping(a)), 0};
    const T rest = a % b;
    const bool adjust = rest != 0 && is_negative(rest) != is_negative(b);
    return {a / b - (adjust ? 1 : 0), adjust ? rest + b : rest};
  } else {
    const T rest = std::fmod(a, b);
    if (b == 0) return {a / b, rest};
    const bool adjust = rest != 0 && (rest < 0) != (b < 0);
    const T quotient = std::round((a - rest) / b) - (adjust ? 1 : 0);
    if (rest == 0) return {quotient, std::copysign(T(0), b)};
    return {quotient, adjust ? rest + b : rest};
  }
}

/// A negative exponent gives the truncated result: 0, unless the base is 1 or -1.
template <class T>
T integer_power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
  auto result = wrapping(T(1));
  auto factor = wrapping(base);
  for (auto rest = wrapping(exponent); rest != 0; rest >>= 1U, factor *= factor) {
    if ((rest & 1U) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

/// Complex numbers order by their real and then their imaginary part.
template <class T>
bool precedes(T a, T b) {
  if constexpr (ComplexElement<T>) {
    return a.real() < b.real() || (a.real() == b.real() && a.imag() < b.imag());
  } else {
    return a < b;
  }
}

template <class T>
bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// clang-format off
template <class T>
TileKernel ordering_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::equal: return binary<T>([](T a, T b) { return a == b; });
    case Opcode::not_equal: return binary<T>([](T a, T b) { return a != b; });
    case Opcode::less: return binary<T>([](T a, T b) { return precedes(a, b); });
    case Opcode::less_equal: return binary<T>([](T a, T b) { return precedes(a, b) || a == b; });
    case Opcode::maximum: return binary<T>([](T a, T b) { return precedes(b, a) || is_nan(a) ? a : b; });
    case Opcode::minimum: return binary<T>([](T a, T b) { return precedes(a, b) || is_nan(a) ? a : b; });
    default: return nullptr;
  }
}

/// These give the same bits with either signedness, so they are compiled for the unsigned types only.
template <class T>
TileKernel bit_pattern_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::negative: return unary<T>([](T a) { return T(0 - wrapping(a)); });
    case Opcode::add: return binary<T>([](T a, T b) { return T(wrapping(a) + wrapping(b)); });
    case Opcode::subtract: return binary<T>([](T a, T b) { return T(wrapping(a) - wrapping(b)); });
    case Opcode::multiply: return binary<T>([](T a, T b) { return T(wrapping(a) * wrapping(b)); });
    case Opcode::bit_and: return binary<T>([](T a, T b) { return T(a & b); });
    case Opcode::bit_or: return binary<T>([](T a, T b) { return T(a | b); });
    case Opcode::bit_xor: return binary<T>([](T a, T b) { return T(a ^ b); });
    case Opcode::floor: case Opcode::ceil: case Opcode::round: case Opcode::trunc: case Opcode::conj:
      return unary<T>([](T a) { return a; });
    default: return nullptr;
  }
}

template <class T>
TileKernel integer_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::abs: return unary<T>([](T a) { return is_negative(a) ? T(0 - wrapping(a)) : a; });
    case Opcode::sign: return unary<T>([](T a) { return T(is_negative(a) ? -1 : int{a != 0}); });
    case Opcode::floor_divide: return binary<T>([](T a, T b) { return divide_down(a, b).first; });
    case Opcode::remainder: return binary<T>([](T a, T b) { return divide_down(a, b).second; });
    case Opcode::power: return binary<T>([](T a, T b) { return integer_power(a, b); });
    default: return bit_pattern_kernel<std::make_unsigned_t<T>>(opcode);
  }
}

template <class T>
TileKernel inexact_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::negative: return unary<T>([](T a) { return -a; });
    case Opcode::abs: return unary<T>([](T a) { return std::abs(a); });
    case Opcode::sqrt: return unary<T>([](T a) { return std::sqrt(a); });
    case Opcode::exp: return unary<T>([](T a) { return std::exp(a); });
    case Opcode::log: return unary<T>([](T a) { return std::log(a); });
    case Opcode::sin: return unary<T>([](T a) { return std::sin(a); });
    case Opcode::cos: return unary<T>([](T a) { return std::cos(a); });
    case Opcode::tan: return unary<T>([](T a) { return std::tan(a); });
    case Opcode::asin: return unary<T>([](T a) { return std::asin(a); });
    case Opcode::acos: return unary<T>([](T a) { return std::acos(a); });
    case Opcode::atan: return unary<T>([](T a) { return std::atan(a); });
    case Opcode::sinh: return unary<T>([](T a) { return std::sinh(a); });
    case Opcode::cosh: return unary<T>([](T a) { return std::cosh(a); });
    case Opcode::tanh: return unary<T>([](T a) { return std::tanh(a); });
    case Opcode::add: return binary<T>([](T a, T b) { return a + b; });
    case Opcode::subtract: return binary<T>([](T a, T b) { return a - b; });
    case Opcode::multiply: return binary<T>([](T a, T b) { return a * b; });
    case Opcode::divide: return binary<T>([](T a, T b) { return a / b; });
    case Opcode::power: return binary<T>([](T a, T b) { return b == T(0) ? T(1) : T(std::pow(a, b)); });
    default: return nullptr;
  }
}

template <class T>
TileKernel real_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::sign: return unary<T>([](T a) { return a == 0 || is_nan(a) ? a + 0 : std::copysign(T(1), a); });
    case Opcode::floor: return unary<T>([](T a) { return std::floor(a); });
    case Opcode::ceil: return unary<T>([](T a) { return std::ceil(a); });
    case Opcode::round: return unary<T>([](T a) { return std::nearbyint(a); });
    case Opcode::trunc: return unary<T>([](T a) { return std::trunc(a); });
    case Opcode::conj: return unary<T>([](T a) { return a; });
    case Opcode::expm1: return unary<T>([](T a) { return std::expm1(a); });
    case Opcode::log1p: return unary<T>([](T a) { return std::log1p(a); });
    case Opcode::erf: return unary<T>([](T a) { return std::erf(a); });
    case Opcode::floor_divide: return binary<T>([](T a, T b) { return divide_down(a, b).first; });
    case Opcode::remainder: return binary<T>([](T a, T b) { return divide_down(a, b).second; });
    case Opcode::atan2: return binary<T>([](T a, T b) { return std::atan2(a, b); });
    default: return inexact_kernel<T>(opcode);
  }
}

template <class T>
TileKernel complex_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::sign: return unary<T>([](T a) { return a == T(0) ? a : a / std::abs(a); });
    case Opcode::conj: return unary<T>([](T a) { return std::conj(a); });
    case Opcode::imag: return unary<T>([](T a) { return a.imag(); });
    default: return inexact_kernel<T>(opcode);
  }
}
// clang-format on

}  // namespace

TileKernel scalar_kernel(Opcode opcode, DType operand) {
  if (opcode == Opcode::where) {
    return with_item_size(item_size(operand), []<class T>() -> TileKernel { return select_tile<T>; });
  }
  return with_element_type(operand, [&]<class T>() -> TileKernel {
    if constexpr (HalfElement<T>) {
      return nullptr;
    } else if constexpr (std::is_same_v<T, bool>) {
      return scalar_kernel(opcode == Opcode::add ? Opcode::bit_or : opcode, uint8);
    } else {
      if (const TileKernel kernel = ordering_kernel<T>(opcode)) return kernel;
      if constexpr (ComplexElement<T>) return complex_kernel<T>(opcode);
      if constexpr (std::is_floating_point_v<T>) return real_kernel<T>(opcode);
      if constexpr (std::is_integral_v<T>) return integer_kernel<T>(opcode);
    }
  });
}

}  // namespace brim::detail::cpu
