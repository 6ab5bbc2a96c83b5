// Functions of float32 vectors, right over the whole range. Highway's guard lets it in once for each instruction set.
#if defined(BRIM_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef BRIM_VECTOR_MATH
#undef BRIM_VECTOR_MATH
#else
#define BRIM_VECTOR_MATH
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Highway's logarithms take finite arguments above `pole` only.
template <class D, class V>
HWY_INLINE V with_log_limits(D d, V x, float pole, V result) {
  const V outside = hn::IfThenElse(hn::Eq(x, hn::Set(d, pole)), hn::Set(d, -infinity), hn::NaN(d));
  return hn::IfThenElse(hn::Gt(x, hn::Set(d, pole)), hn::IfThenElse(hn::IsInf(x), x, result), outside);
}

/// Highway's sine and cosine lose accuracy on large arguments, so those lanes go to the C library.
/// Its sine also loses the sign of a zero.
template <bool IsSine, class D, class V>
HWY_INLINE V periodic(D d, V x) {
  constexpr float reach = 1000;
  const auto near = hn::Le(hn::Abs(x), hn::Set(d, reach));
  const V small = hn::IfThenElseZero(near, x);
  const V result = IsSine ? hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, hn::Sin(d, small)) : hn::Cos(d, small);
  if (hn::AllTrue(d, near)) return result;
  HWY_ALIGN float lanes[hn::MaxLanes(D())];
  hn::Store(x, d, lanes);
  for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = IsSine ? std::sin(lanes[i]) : std::cos(lanes[i]);
  return hn::IfThenElse(near, result, hn::Load(d, lanes));
}

/// The coefficients start with that of the highest power.
template <class D, class V>
HWY_INLINE V polynomial(D d, V x, float first, auto... rest) {
  V sum = hn::Set(d, first);
  ((sum = hn::MulAdd(sum, x, hn::Set(d, rest))), ...);
  return sum;
}

/// x * 2^n. `rounded` is `rounder` plus a whole n from -152 to 128, so its low bits are the exponent of 2^(n - 1).
constexpr float rounder = 0x1.8p23F + 126;
template <class D, class V>
HWY_INLINE V scaled(D d, V x, V rounded) {
  const V n = hn::Sub(rounded, hn::Set(d, rounder));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) return V{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
#endif
  const auto power = [&](V exponent) HWY_ATTR {
    return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), exponent)));
  };
  const auto is_tiny = hn::Lt(n, hn::Set(d, -125.0F));
  if (HWY_LIKELY(hn::AllFalse(d, is_tiny))) return hn::Mul(hn::Add(x, x), power(rounded));
  const V lifted = power(hn::Add(rounded, hn::IfThenElseZero(is_tiny, hn::Set(d, 64.0F))));
  return hn::Mul(hn::Mul(x, hn::IfThenElse(is_tiny, hn::Set(d, 0x1p-63F), hn::Set(d, 2.0F))), lifted);
}

/// Past these bounds an exponential is already 0 or infinity. A NaN stays.
template <class D, class V>
HWY_INLINE V bounded(D d, V x) {
  const V low = hn::Set(d, -105.0F);
  const V high = hn::Set(d, 89.0F);
  if (HWY_ARCH_X86 && HWY_NATIVE_FMA) return hn::Min(high, hn::Max(low, x));
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

/// 2^n * e^r, where r is at most half of log(2). It takes half the instructions of Highway's.
template <class D, class V>
HWY_INLINE V exponential(D d, V x) {
  x = bounded(d, x);
  const V rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, rounder));
  const V n = hn::Sub(rounded, hn::Set(d, rounder));
  // The first part of log(2) has so few bits that its product is exact.
  constexpr float first_part = 0x1.62ep-1F;
  constexpr auto rest = static_cast<float>(std::numbers::ln2 - first_part);
  const V r = hn::NegMulAdd(n, hn::Set(d, rest), hn::NegMulAdd(n, hn::Set(d, first_part), x));
  return scaled(d, polynomial(d, r, 0.0013814558F, 0.008368736F, 0.04166839F, 0.16666521F, 0.49999994F, 1.0F, 1.0F),
                rounded);
}

/// Highway's needs a bounded argument.
template <class D, class V>
HWY_INLINE V exponential_less_one(D d, V x) {
  const V number = bounded(d, hn::IfThenZeroElse(hn::IsNaN(x), x));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySign(hn::Expm1(d, number), x));
}

/// (e^2x - 1) / (e^2x + 1), from 2^n * (1 + p) - 1 = 2^n * p + (2^n - 1), which does not cancel near zero.
template <class D, class V>
HWY_INLINE V hyperbolic_tangent(D d, V x) {
  const hn::RebindToSigned<D> integers;
  const V limit = hn::Set(d, 10.0F);
  const V size = hn::IfThenElse(hn::Gt(hn::Abs(x), limit), limit, hn::Abs(x));
  const V twice = hn::Add(size, size);
  // The sum rounds to a whole number, and has the exponent of that power of 2 in its low bits.
  const V shift = hn::Set(d, rounder + 1);
  const V rounded = hn::MulAdd(twice, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const V r = hn::NegMulAdd(hn::Sub(rounded, shift), hn::Set(d, std::numbers::ln2_v<float>), twice);
  const V p = hn::MulAdd(hn::Mul(r, r),
                         polynomial(d, r, 0.0013814558F, 0.008368736F, 0.04166839F, 0.16666521F, 0.49999994F), r);
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(integers, rounded)));
  const V less_one = hn::MulAdd(power, p, hn::Sub(power, hn::Set(d, 1.0F)));
  return hn::CopySign(hn::Div(less_one, hn::Add(less_one, hn::Set(d, 2.0F))), x);
}

/// Both polynomials are fitted for the least error. Past 1 it gives the distance from 1, all that GELU's tail is.
template <class D, class V>
HWY_INLINE V error_function(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V limit = hn::Set(d, 4.0F);
  const V size = hn::IfThenElse(hn::Gt(hn::Abs(x), limit), limit, hn::Abs(x));
  const V near = hn::MulAdd(size,
                            polynomial(d, hn::Mul(x, x), 7.8532226e-05F, -0.0008010018F, 0.0051883096F, -0.026853804F,
                                       0.11283585F, -0.37612626F, 0.12837917F),
                            size);
  const V far = hn::Sub(one, exponential(d, polynomial(d, size, 0.00016141523F, -0.0027101757F, 0.02091669F,
                                                       -0.10123923F, -0.6402323F, -1.125868F, -0.000633906F)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Gt(size, one), far, near), x);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
