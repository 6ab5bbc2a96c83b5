// This file is compiled once for each instruction set.

#include "brim/backends/cpu/convolution/sliding.h"

#include "brim/backends/cpu/util/fixed_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/convolution/sliding.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/matmul/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_NOINLINE Vector load_last_channels(const T* from, int64_t count) {
  return load_first(from, count);
}

/// Loads one vector of channels, which may be the last and not whole.
template <class T>
class Channels {
 public:
  HWY_INLINE Channels(int64_t first, int64_t end) : first_(first), count_(std::min(lanes, end - first)) {}

  int64_t count() const { return count_; }

  HWY_INLINE Vector operator()(const void* pixel) const {
    const T* from = static_cast<const T*>(pixel) + first_;
    if constexpr (!has_safe_masks<T>) {
      return count_ == lanes ? load(from) : load_last_channels(from, count_);
    } else if constexpr (std::is_same_v<T, float>) {
      return hn::MaskedLoad(mask_, d, from);
    } else {
      return widened(hn::MaskedLoad(mask_, halves, &from->bits));
    }
  }

 private:
  using Tag = hn::Rebind<std::conditional_t<std::is_same_v<T, float>, float, uint16_t>, decltype(d)>;

  int64_t first_;
  int64_t count_;
  hn::Mask<Tag> mask_ = hn::FirstN(Tag(), count_);
};

HWY_INLINE void fetch(const std::byte*& ahead, int64_t bytes) {
  for (const std::byte* end = ahead + bytes; ahead < end; ahead += 256) {
#pragma GCC unroll 4
    for (int i = 0; i < 256; i += 64) __builtin_prefetch(ahead + i, 0, 2);
  }
}

/// With one tap, the stride is the line's.
template <class T, int Taps, int Stride, bool HasGroups>
struct Sliding {
  static constexpr int span = (strip_pixels - 1) * Stride + Taps;

  using Spread = hn::Vec<decltype(words)>;

  /// For each lane, that of one member of its group.
  static HWY_INLINE Spread spread_of(const SlidingLine& line, int64_t member) {
    return hn::And(hn::Iota(words, 0), hn::Set(words, -line.group_channels)) + hn::Set(words, member);
  }
  static HWY_INLINE Vector spread_by(Spread spread, Vector x) {
    return HasGroups ? hn::TableLookupLanes(x, hn::IndicesFromVec(d, spread)) : x;
  }

  static void convolve(const SlidingLine& given, const float* weight, int64_t all, const Epilogue& whole) {
    const SlidingLine line = given;  // which no store can change
    const Epilogue epilogue = whole;
    const int64_t width = panel_kernels().width;
    const int64_t members = HasGroups ? line.group_channels : 1;
    const int64_t step = Taps == 1 ? line.stride : 1;
    const std::byte* ahead = line.ahead;
    for (int64_t window = 0; window < line.windows; window += strip_pixels) {
      const std::byte* const* pixels = line.pixels + window * line.stride;
      for (int64_t first = 0; first < all; first += lanes) {
        fetch(ahead, line.ahead_step);
        const Channels<T> channels(first, all);
        const int64_t panel = first & -width;
        const int64_t pitch = std::min(width, (all - panel + lanes - 1) & -lanes);
        const float* weights = weight + panel * members * line.taps + (first - panel);
        const Vector bias = epilogue.bias == nullptr ? hn::Zero(d) : Channels<float>(first, all)(epilogue.bias);
        Vector sums[strip_pixels][1];
#pragma GCC unroll 8
        for (int i = 0; i < strip_pixels; ++i) sums[i][0] = bias;
        for (int64_t member = 0; member < members; ++member, weights += line.taps * pitch) {
          const Spread spread = spread_of(line, member);
          for (const auto [pixel, tap] : line.runs) {
            Vector factors[Taps];
#pragma GCC unroll 8
            for (int i = 0; i < Taps; ++i) factors[i] = load(weights + (tap + i) * pitch);
            add_run(std::make_integer_sequence<int, span>(), pixels + pixel, step, channels, spread, factors, sums);
          }
        }
        const Place place{window, std::min(strip_pixels, line.windows - window), first, channels.count()};
        if (std::is_same_v<T, float> && place.columns == lanes && !HasGroups) {
          finish<true>(epilogue, line.output, place, sums);
        } else {
          finish_apart<Rounding<T>, strip_pixels>(whole, given.output, place, sums);
        }
      }
    }
  }

  template <int... Pixel>
  static HWY_INLINE void add_run(std::integer_sequence<int, Pixel...> /*all*/, const std::byte* const* pixels,
                                 int64_t step, Channels<T> channels, Spread spread, const Vector (&factors)[Taps],
                                 Vector (&sums)[strip_pixels][1]) {
    (add_pixel<Pixel>(spread_by(spread, channels(pixels[Pixel * step])), factors, sums), ...);
  }

  /// To each window that sees it.
  template <int Pixel, int Tap = Pixel % Stride>
  static HWY_INLINE void add_pixel(Vector x, const Vector (&factors)[Taps], Vector (&sums)[strip_pixels][1]) {
    if constexpr (Tap < Taps && Tap <= Pixel) {
      constexpr int window = (Pixel - Tap) / Stride;
      if constexpr (window < strip_pixels) sums[window][0] = hn::MulAdd(x, factors[Tap], sums[window][0]);
      add_pixel<Pixel, Tap + Stride>(x, factors, sums);
    }
  }

  static void add_weight_gradient(const SlidingLine& given, float* all_sums, int64_t begin, int64_t end) {
    const SlidingLine line = given;
    const int64_t members = HasGroups ? line.group_channels : 1;
    const int64_t step = Taps == 1 ? line.stride : 1;
    const std::byte* ahead = line.ahead;
    for (int64_t window = 0; window < line.windows; window += strip_pixels) {
      const std::byte* const* pixels = line.pixels + window * line.stride;
      const int64_t count = std::min(strip_pixels, line.windows - window);
      float* totals = all_sums;
      for (int64_t first = begin; first < end; first += lanes) {
        fetch(ahead, line.ahead_step);
        const Channels<T> channels(first, end);
        Vector grads[strip_pixels];
#pragma GCC unroll 8
        for (int i = 0; i < strip_pixels; ++i)
          grads[i] = i < count ? channels(line.output.start.as<T>() + line.output.offsets[window + i]) : hn::Zero(d);
        for (int64_t member = 0; member < members; ++member, totals += line.taps * lanes) {
          const Spread spread = spread_of(line, member);
          for (const auto [pixel, tap] : line.runs) {
            Vector sums[Taps];
            Vector seen[span];
#pragma GCC unroll 8
            for (int i = 0; i < Taps; ++i) sums[i] = hn::Zero(d);
            add_windows(count, pixels + pixel, step, channels, spread, grads, seen, sums);
#pragma GCC unroll 8
            for (int i = 0; i < Taps; ++i)
              store(load(totals + (tap + i) * lanes) + sums[i], totals + (tap + i) * lanes);
          }
        }
      }
    }
  }

  /// Those past the line's end are left out, since their zeros could meet an infinity.
  template <int Window = 0>
  static HWY_INLINE void add_windows(int64_t count, const std::byte* const* pixels, int64_t step, Channels<T> channels,
                                     Spread spread, const Vector (&grads)[strip_pixels], Vector (&seen)[span],
                                     Vector (&sums)[Taps]) {
#pragma GCC unroll 8
    for (int tap = 0; tap < Taps; ++tap) {
      const int i = Window * Stride + tap;
      if (Window == 0 || tap + Stride >= Taps) seen[i] = spread_by(spread, channels(pixels[i * step]));
      sums[tap] = hn::MulAdd(seen[i], grads[Window], sums[tap]);
    }
    if constexpr (Window + 1 < strip_pixels) {
      if (Window + 1 < count) add_windows<Window + 1>(count, pixels, step, channels, spread, grads, seen, sums);
    }
  }
};

template <int Taps, int Stride, bool HasGroups>
SlidingKernels kernels_for(bool is_half) {
  using Halves = Sliding<BFloat16, Taps, Stride, HasGroups>;
  using Floats = Sliding<float, Taps, Stride, HasGroups>;
  return is_half ? SlidingKernels{Taps, Halves::convolve, Halves::add_weight_gradient}
                 : SlidingKernels{Taps, Floats::convolve, Floats::add_weight_gradient};
}

}  // namespace

SlidingKernels find_sliding_kernels(int64_t taps, int64_t stride, bool has_groups, bool is_half) {
  if constexpr (lanes > 1) {
    if (has_groups) {
      if (taps == 3 && stride == 1) return kernels_for<3, 1, true>(is_half);
      return taps == 3 && stride == 2 ? kernels_for<3, 2, true>(is_half) : kernels_for<1, 1, true>(is_half);
    }
    if (taps == 3 && stride <= 2) return (stride == 1 ? kernels_for<3, 1, false> : kernels_for<3, 2, false>)(is_half);
    if (taps == 5 && stride <= 2) return (stride == 1 ? kernels_for<5, 1, false> : kernels_for<5, 2, false>)(is_half);
    if (taps == 7 && stride == 1) return kernels_for<7, 1, false>(is_half);
  }
  return kernels_for<1, 1, false>(is_half);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_sliding_kernels);

SlidingKernels sliding_kernels(int64_t taps, int64_t stride, bool has_groups, bool is_half) {
  return HWY_DYNAMIC_DISPATCH(find_sliding_kernels)(taps, stride, has_groups, is_half);
}

}  // namespace brim::detail::cpu
#endif
