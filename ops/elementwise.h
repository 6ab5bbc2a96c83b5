#pragma once

#include <optional>

#include "brim/framework/tensor.h"

namespace brim {

// NumPy's names, meanings and broadcasting, with PyTorch's promotion.

Tensor negative(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
/// True for -0.0 too, and false for NaN.
Tensor signbit(const Tensor& x);
Tensor copysign(const Operand& magnitude, const Operand& sign);
/// The neighbour of `from`, among the numbers of its dtype, on the side of `towards`.
Tensor nextafter(const Operand& from, const Operand& towards);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);
/// To a number of decimal places, which may be negative.
Tensor round(const Tensor& x, int64_t decimals);
Tensor trunc(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor conj(const Tensor& x);
Tensor real(const Tensor& x);
Tensor imag(const Tensor& x);
Tensor angle(const Tensor& x);
/// By default an infinity becomes the largest finite number of its sign.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor exp2(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor logaddexp(const Operand& a, const Operand& b);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor arcsin(const Tensor& x);
Tensor arccos(const Tensor& x);
Tensor arctan(const Tensor& x);
Tensor arctan2(const Operand& y, const Operand& x);
Tensor hypot(const Operand& a, const Operand& b);
Tensor deg2rad(const Tensor& x);
Tensor rad2deg(const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor arcsinh(const Tensor& x);
Tensor arccosh(const Tensor& x);
Tensor arctanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor relu(const Tensor& x);

Tensor add(const Operand& a, const Operand& b);
Tensor subtract(const Operand& a, const Operand& b);
Tensor multiply(const Operand& a, const Operand& b);
/// Integers divide to float32.
Tensor divide(const Operand& a, const Operand& b);
/// An integer divided by zero gives 0, here and in `remainder`.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
Tensor power(const Operand& base, const Operand& exponent);
/// NaN wins, here and in `minimum`.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clip(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max);

Tensor equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor greater(const Operand& a, const Operand& b);
Tensor greater_equal(const Operand& a, const Operand& b);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor isclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);

Tensor bitwise_and(const Operand& a, const Operand& b);
Tensor bitwise_or(const Operand& a, const Operand& b);
Tensor bitwise_xor(const Operand& a, const Operand& b);
Tensor invert(const Tensor& x);
/// A count that is negative, or as large as the dtype is wide, shifts every bit out.
Tensor left_shift(const Operand& x, const Operand& count);
Tensor right_shift(const Operand& x, const Operand& count);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);

Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

namespace detail {

template <class A, class B>
concept TensorOperands = (std::derived_from<A, Tensor> && std::convertible_to<const B&, Operand>) ||
                         (std::derived_from<B, Tensor> && std::convertible_to<const A&, Operand>);

}  // namespace detail

// clang-format off
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator+(const A& a, const B& b) { return add(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator-(const A& a, const B& b) { return subtract(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator*(const A& a, const B& b) { return multiply(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator/(const A& a, const B& b) { return divide(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator%(const A& a, const B& b) { return remainder(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator==(const A& a, const B& b) { return equal(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator!=(const A& a, const B& b) { return not_equal(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator<(const A& a, const B& b) { return less(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator<=(const A& a, const B& b) { return less_equal(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator>(const A& a, const B& b) { return greater(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator>=(const A& a, const B& b) { return greater_equal(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator&(const A& a, const B& b) { return bitwise_and(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator|(const A& a, const B& b) { return bitwise_or(a, b); }
template <class A, class B> requires detail::TensorOperands<A, B>
Tensor operator^(const A& a, const B& b) { return bitwise_xor(a, b); }
// clang-format on
inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return invert(x); }

}  // namespace brim
