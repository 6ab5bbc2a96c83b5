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

// Below, calls without `hn::` also take the values with which engine/machine_code.cpp records instructions.

/// The coefficients start with that of the highest power.
template <class D, class V>
HWY_INLINE V polynomial(D d, V x, float first, auto... rest) {
  V sum = Set(d, first);
  ((sum = MulAdd(sum, x, Set(d, rest))), ...);
  return sum;
}

/// Added to a number, it rounds that to a whole n, and leaves the exponent of 2^(n - 1) in the low bits.
constexpr float rounder = 0x1.8p23F + 126;

/// The power of 2 whose exponent is in the low bits.
template <class D, class V>
HWY_INLINE V as_exponent(D d, V x) {
  return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<D>(), x)));
}

/// `scaled`, for powers that may be too small for a normal float.
template <class D, class V>
HWY_INLINE V scaled_in_two_steps(D d, V x, V n, V rounded) {
  const auto is_tiny = Lt(n, Set(d, -125.0F));
  const V lifted = as_exponent(d, rounded + IfThenElse(is_tiny, Set(d, 64.0F), Set(d, 0.0F)));
  return x * IfThenElse(is_tiny, Set(d, 0x1p-63F), Set(d, 2.0F)) * lifted;
}

/// x * 2^n, for a whole n from -152 to 128. `rounded` is `rounder` plus n.
template <class D, class V>
HWY_INLINE V scaled(D d, V x, V n, V rounded) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (sizeof(V) == 64) return V{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
#endif
  if (HWY_LIKELY(hn::AllFalse(d, hn::Lt(n, hn::Set(d, -125.0F))))) return (x + x) * as_exponent(d, rounded);
  return scaled_in_two_steps(d, x, n, rounded);
}

/// Past these bounds an exponential is already 0 or infinity.
constexpr float lowest_exponent = -105;
constexpr float highest_exponent = 89;

/// A NaN stays.
template <class D, class V>
HWY_INLINE V bounded(D d, V x) {
  const V low = hn::Set(d, lowest_exponent);
  const V high = hn::Set(d, highest_exponent);
  if (HWY_ARCH_X86 && HWY_NATIVE_FMA) return hn::Min(high, hn::Max(low, x));
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

/// 2^n * e^r, where r is at most half of log(2). It takes half the instructions of Highway's.
template <class D, class V>
HWY_INLINE V exponential(D d, V x) {
  x = bounded(d, x);
  const V rounded = MulAdd(x, Set(d, std::numbers::log2e_v<float>), Set(d, rounder));
  const V n = rounded - Set(d, rounder);
  // The first part of log(2) has so few bits that its product is exact.
  constexpr float first_part = 0x1.62ep-1F;
  constexpr auto rest = static_cast<float>(std::numbers::ln2 - first_part);
  const V r = NegMulAdd(n, Set(d, rest), NegMulAdd(n, Set(d, first_part), x));
  return scaled(d, polynomial(d, r, 0.0013814558F, 0.008368736F, 0.04166839F, 0.16666521F, 0.49999994F, 1.0F, 1.0F), n,
                rounded);
}

/// Highway's needs a bounded argument.
template <class D, class V>
HWY_INLINE V exponential_less_one(D d, V x) {
  const V number = bounded(d, hn::IfThenZeroElse(hn::IsNaN(x), x));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySign(hn::Expm1(d, number), x));
}

/// |x|, up to a limit. A NaN stays.
template <class D, class V>
HWY_INLINE V size_up_to(D d, V x, float limit) {
  const V size = Abs(x);
  return IfThenElse(Gt(size, Set(d, limit)), Set(d, limit), size);
}

/// (e^2x - 1) / (e^2x + 1), from 2^n * (1 + p) - 1 = 2^n * p + (2^n - 1), which does not cancel near zero.
template <class D, class V>
HWY_INLINE V hyperbolic_tangent(D d, V x) {
  const V size = size_up_to(d, x, 10);
  const V twice = size + size;
  const V shift = Set(d, rounder + 1);
  const V rounded = MulAdd(twice, Set(d, std::numbers::log2e_v<float>), shift);
  const V r = NegMulAdd(rounded - shift, Set(d, std::numbers::ln2_v<float>), twice);
  const V p = MulAdd(r * r, polynomial(d, r, 0.0013814558F, 0.008368736F, 0.04166839F, 0.16666521F, 0.49999994F), r);
  const V power = as_exponent(d, rounded);
  const V less_one = MulAdd(power, p, power - Set(d, 1.0F));
  return CopySign(less_one / (less_one + Set(d, 2.0F)), x);
}

/// Both polynomials are fitted for the least error. Past 1, one gives the fourth root of the distance from 1, which
/// is all that GELU's tail is, and needs no exponential.
template <class D, class V>
HWY_INLINE V error_function(D d, V x) {
  const V one = Set(d, 1.0F);
  const V size = size_up_to(d, x, 4);
  const V near = MulAdd(size,
                        polynomial(d, x * x, 7.8532226e-05F, -0.0008010018F, 0.0051883096F, -0.026853804F, 0.11283585F,
                                   -0.37612626F, 0.12837917F),
                        size);
  const V root = polynomial(d, size - Set(d, 1.25F), -2.206609e-05F, -4.5724293e-05F, 0.0013602701F, -0.0035280057F,
                            -0.0093324855F, 0.044066567F, 0.040252432F, -0.40412894F, 0.52694273F);
  const V square = root * root;
  const V far = NegMulAdd(square, square, one);
  return CopySignToAbs(IfThenElse(Gt(size, one), far, near), x);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
