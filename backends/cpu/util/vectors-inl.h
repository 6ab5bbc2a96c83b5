// Vectors of floats that lie in memory as float32 or bfloat16. Highway's guard lets it in once for each instruction
// set.
#if defined(BRIM_VECTORS) == defined(HWY_TARGET_TOGGLE)
#ifdef BRIM_VECTORS
#undef BRIM_VECTORS
#else
#define BRIM_VECTORS
#endif

#include <hwy/highway.h>

#include <cstring>

#include "brim/framework/util/half.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;

constexpr hn::ScalableTag<float> d;
constexpr hn::RebindToUnsigned<decltype(d)> words;
constexpr hn::Rebind<uint16_t, decltype(d)> halves;
constexpr int64_t lanes = hn::MaxLanes(d);

/// True if a masked load or store leaves the memory of the other lanes alone.
template <class T>
constexpr bool has_safe_masks =
    HWY_ARCH_X86 && HWY_TARGET <= (sizeof(T) == sizeof(float) ? HWY_AVX2 : HWY_AVX3) && !HWY_MEM_OPS_MIGHT_FAULT;

/// The upper half is the nearest bfloat16. A NaN must have an empty lower half, as those from bfloat16 operands do.
HWY_INLINE auto rounded_words(Vector x) {
  const auto bits = hn::BitCast(words, x);
  return bits + hn::Set(words, 0x7FFF) + hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
}

HWY_INLINE Vector rounded(Vector x) { return hn::BitCast(d, hn::And(rounded_words(x), hn::Set(words, 0xFFFF0000U))); }

/// Any NaN as one that can be rounded.
HWY_INLINE Vector with_short_nans(Vector x) {
  const auto quiet = hn::And(hn::Or(hn::BitCast(words, x), hn::Set(words, 0x400000)), hn::Set(words, 0xFFFF0000U));
  return hn::IfThenElse(hn::IsNaN(x), hn::BitCast(d, quiet), x);
}

HWY_INLINE Vector widened(hn::Vec<decltype(halves)> x) {
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(words, x)));
}

HWY_INLINE auto narrowed(Vector x) {
  return hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<decltype(d)>(), hn::ShiftRight<16>(rounded_words(x))));
}

HWY_INLINE Vector load(const float* from) { return hn::LoadU(d, from); }
HWY_INLINE Vector load(const BFloat16* from) { return widened(hn::LoadU(halves, &from->bits)); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, d, to); }
HWY_INLINE void store(Vector value, BFloat16* to) { hn::StoreU(narrowed(value), halves, &to->bits); }

template <class T>
HWY_INLINE Vector load_first(const T* from, int64_t count) {
  if constexpr (!has_safe_masks<T>) {
    T buffer[lanes] = {};
    std::memcpy(buffer, from, count * sizeof(T));
    return load(buffer);
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    return widened(hn::MaskedLoad(hn::FirstN(halves, count), halves, &from->bits));
  }
}

template <class T>
HWY_INLINE void store_first(Vector value, T* to, int64_t count) {
  if constexpr (!has_safe_masks<T>) {
    T buffer[lanes];
    store(value, buffer);
    std::memcpy(to, buffer, count * sizeof(T));
  } else if constexpr (std::is_same_v<T, float>) {
    hn::BlendedStore(value, hn::FirstN(d, count), d, to);
  } else {
    hn::BlendedStore(narrowed(value), hn::FirstN(halves, count), halves, &to->bits);
  }
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
