// From scores to weights, for both passes. Highway's guard lets it in once for each instruction set.
#if defined(BRIM_ATTENTION_SOFTMAX) == defined(HWY_TARGET_TOGGLE)
#ifdef BRIM_ATTENTION_SOFTMAX
#undef BRIM_ATTENTION_SOFTMAX
#else
#define BRIM_ATTENTION_SOFTMAX
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

#include "brim/backends/cpu/attention/head.h"
#include "brim/backends/cpu/util/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// exp(x) for x <= 0 or NaN. What would come near the slow subnormal numbers is 0.
HWY_INLINE Vector decay(Vector x) {
  // The sum rounds to a whole number, and has the exponent of that power of 2 in its low bits.
  const Vector rounder = hn::Set(d, 0x1.8p23F + 127);
  const Vector log2e = hn::Set(d, std::numbers::log2e_v<float>);
  const Vector rounded = hn::MulAdd(x, log2e, rounder);
  const Vector fraction = hn::MulSub(x, log2e, rounded - rounder);
  // A minimax fit of 2^fraction on [-1/2, 1/2], within 1e-7.
  Vector power = hn::Set(d, 0.00132647355F);
  for (const float coefficient : {0.00967151765F, 0.0555073395F, 0.240222424F, 0.693147004F, 1.0F}) {
    power = hn::MulAdd(power, fraction, hn::Set(d, coefficient));
  }
  const Vector whole = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<decltype(d)>(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -64.0F)), power * whole);
}

/// What is subtracted from the scores. A query that has seen no key yet must not get infinity less infinity.
HWY_INLINE Vector shift_for(Vector peak) { return hn::IfThenZeroElse(hn::Eq(peak, hn::Set(d, -infinity)), peak); }

/// Replaces `count` vectors of scores that lie `step` apart by their weights, and returns the sum of those.
HWY_INLINE Vector to_weights(float* scores, int64_t count, int64_t step, Vector peak) {
  const Vector shift = shift_for(peak);
  Vector total = hn::Zero(d);
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i, scores += step) {
    const Vector weight = decay(hn::LoadU(d, scores) - shift);
    hn::StoreU(weight, d, scores);
    total += weight;
  }
  return total;
}

/// A query that sees no key gives zeros.
HWY_INLINE Vector reciprocal_or_zero(Vector total) {
  return hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Set(d, 1.0F) / total);
}

/// Multiplies `count` vectors that lie `step` apart.
HWY_INLINE void multiply_by(Vector factor, float* first, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i, first += step) hn::StoreU(hn::LoadU(d, first) * factor, d, first);
}

/// What the mask adds to one query's scores for `count` keys.
inline void read_mask(const AttentionMask& mask, int64_t query, int64_t first_key, int64_t count,
                      float* __restrict to) {
  const int64_t start = query * mask.row_stride + first_key * mask.column_stride;
  const int64_t distinct = mask.column_stride == 0 ? std::min<int64_t>(count, 1) : count;
  if (mask.is_bool) {
    const uint8_t* flags = static_cast<const uint8_t*>(mask.data) + start;
    for (int64_t i = 0; i < distinct; ++i) to[i] = flags[i] != 0 ? 0 : -infinity;
  } else {
    std::copy_n(static_cast<const float*>(mask.data) + start, distinct, to);
  }
  if (distinct < count) std::fill(to + 1, to + count, to[0]);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
