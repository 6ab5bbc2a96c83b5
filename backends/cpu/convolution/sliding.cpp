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
  HWY_INLINE Channels(int64_t first, int64_t end, bool has_room = false)
      : first_(first), count_(std::min(lanes, end - first)), is_whole_(has_room || count_ == lanes) {}

  int64_t count() const { return count_; }

  HWY_INLINE Vector operator()(const void* pixel) const {
    const T* from = static_cast<const T*>(pixel) + first_;
    if constexpr (!has_safe_masks<T>) {
      return is_whole_ ? load(from) : load_last_channels(from, count_);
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
  bool is_whole_;
  hn::Mask<Tag> mask_ = hn::FirstN(Tag(), count_);
};

HWY_INLINE void fetch(const std::byte*& ahead, int64_t bytes) {
  for (const std::byte* end = ahead + bytes; ahead < end; ahead += 256) {
#pragma GCC unroll 4
    for (int i = 0; i < 256; i += 64) __builtin_prefetch(ahead + i, 0, 2);
  }
}

/// What one vector of channels of a strip reads.
template <class T, bool HasGroups>
struct Strip {
  HWY_INLINE Strip(const SlidingLine& line, int64_t window, Channels<T> own, int64_t member)
      : pixels(line.pixels + window * line.stride),
        channels(own),
        spread(hn::And(hn::Iota(words, 0), hn::Set(words, -line.group_channels)) + hn::Set(words, member)) {}

  HWY_INLINE Vector operator[](int64_t pixel) const {
    const Vector x = channels(pixels[pixel]);
    return HasGroups ? hn::TableLookupLanes(x, hn::IndicesFromVec(d, spread)) : x;
  }

  const std::byte* const* pixels;
  Channels<T> channels;
  /// For each lane, that of one member of its group.
  hn::Vec<decltype(words)> spread;
};

/// The products of a run. Its pixels lie `step` apart, so a single tap takes any stride as that.
template <int Taps, int Stride>
struct RunProducts {
  static constexpr int span = (strip_pixels - 1) * Stride + Taps;

  static HWY_INLINE void add(const auto& strip, SlidingLine::Run run, int64_t step, const float* weights, int64_t pitch,
                             Vector (&sums)[strip_pixels][1]) {
    Vector factors[Taps];
#pragma GCC unroll 8
    for (int i = 0; i < Taps; ++i) factors[i] = load(weights + (run.tap + i) * pitch);
#pragma GCC unroll 32
    for (int i = 0; i < span; ++i) {
      const Vector x = strip[run.pixel + i * step];
#pragma GCC unroll 8
      for (int tap = 0; tap < Taps; ++tap) {
        const int window = (i - tap) / Stride;
        if (tap <= i && (i - tap) % Stride == 0 && window < strip_pixels)
          sums[window][0] = hn::MulAdd(x, factors[tap], sums[window][0]);
      }
    }
  }

  /// Windows from `count` on are left out, since their zeros could meet an infinity.
  static HWY_INLINE void add_gradient(const auto& strip, SlidingLine::Run run, int64_t step,
                                      const Vector (&grads)[strip_pixels], int64_t count, float* totals) {
    Vector sums[Taps];
    Vector seen[span];
#pragma GCC unroll 8
    for (int i = 0; i < Taps; ++i) sums[i] = hn::Zero(d);
#pragma GCC unroll 8
    for (int window = 0; window < strip_pixels; ++window) {
      if (window > 0 && window == count) break;
#pragma GCC unroll 8
      for (int tap = 0; tap < Taps; ++tap) {
        const int i = window * Stride + tap;
        if (window == 0 || tap + Stride >= Taps) seen[i] = strip[run.pixel + i * step];
        sums[tap] = hn::MulAdd(seen[i], grads[window], sums[tap]);
      }
    }
    totals += run.tap * lanes;
#pragma GCC unroll 8
    for (int i = 0; i < Taps; ++i) store(load(totals + i * lanes) + sums[i], totals + i * lanes);
  }
};

/// With no `Taps`, there are only singles.
template <class T, int Taps, int Stride, bool HasGroups>
struct Sliding {
  using Single = RunProducts<1, 1>;

  static void convolve(const SlidingLine& given, const float* weight, int64_t all, const Epilogue& whole) {
    const SlidingLine line = given;  // which no store can change
    const Epilogue epilogue = whole;
    const int64_t width = panel_kernels().width;
    const int64_t members = HasGroups ? line.group_channels : 1;
    const std::byte* ahead = line.ahead;
    for (int64_t window = 0; window < line.windows; window += strip_pixels) {
      for (int64_t first = 0; first < all; first += lanes) {
        fetch(ahead, line.ahead_step);
        const Channels<T> channels(first, all, line.has_room);
        const int64_t panel = first & -width;
        const int64_t pitch = std::min(width, (all - panel + lanes - 1) & -lanes);
        const float* weights = weight + panel * members * line.taps + (first - panel);
        const Vector bias = epilogue.bias == nullptr ? hn::Zero(d) : Channels<float>(first, all)(epilogue.bias);
        Vector sums[strip_pixels][1];
#pragma GCC unroll 8
        for (int i = 0; i < strip_pixels; ++i) sums[i][0] = bias;
        for (int64_t member = 0; member < members; ++member, weights += line.taps * pitch) {
          const Strip<T, HasGroups> strip(line, window, channels, member);
          if constexpr (Taps > 0) {
            for (const auto run : line.runs) RunProducts<Taps, Stride>::add(strip, run, 1, weights, pitch, sums);
          }
          for (const auto run : line.singles)
            Single::add(strip, run, Taps > 0 ? Stride : line.stride, weights, pitch, sums);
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

  static void add_weight_gradient(const SlidingLine& given, float* sums, int64_t begin, int64_t end) {
    const SlidingLine line = given;
    const int64_t members = HasGroups ? line.group_channels : 1;
    const std::byte* ahead = line.ahead;
    for (int64_t window = 0; window < line.windows; window += strip_pixels) {
      const int64_t count = std::min(strip_pixels, line.windows - window);
      float* totals = sums;
      for (int64_t first = begin; first < end; first += lanes) {
        fetch(ahead, line.ahead_step);
        const Channels<T> of_output(first, end);
        Vector grads[strip_pixels];
#pragma GCC unroll 8
        for (int i = 0; i < strip_pixels; ++i)
          grads[i] = i < count ? of_output(line.output.start.as<T>() + line.output.offsets[window + i]) : hn::Zero(d);
        for (int64_t member = 0; member < members; ++member, totals += line.taps * lanes) {
          const Strip<T, HasGroups> strip(line, window, {first, end, line.has_room}, member);
          if constexpr (Taps > 0) {
            for (const auto run : line.runs)
              RunProducts<Taps, Stride>::add_gradient(strip, run, 1, grads, count, totals);
          }
          for (const auto run : line.singles)
            Single::add_gradient(strip, run, Taps > 0 ? Stride : line.stride, grads, count, totals);
        }
      }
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
    const bool has_runs = taps >= 3 && stride <= 2;
    if (has_groups && !has_runs) return kernels_for<0, 1, true>(is_half);
    if (has_groups) return (stride == 1 ? kernels_for<3, 1, true> : kernels_for<3, 2, true>)(is_half);
    // Whichever leaves the fewest single taps.
    if (stride == 1 && taps >= 7 && taps % 7 <= std::min(taps % 5, taps % 3)) return kernels_for<7, 1, false>(is_half);
    if (has_runs && taps >= 5 && taps % 5 <= taps % 3)
      return (stride == 1 ? kernels_for<5, 1, false> : kernels_for<5, 2, false>)(is_half);
    if (has_runs) return (stride == 1 ? kernels_for<3, 1, false> : kernels_for<3, 2, false>)(is_half);
  }
  return kernels_for<0, 1, false>(is_half);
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
