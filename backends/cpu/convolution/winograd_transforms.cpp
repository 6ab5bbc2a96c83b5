// This file is compiled once for each instruction set.

#include "brim/backends/cpu/convolution/winograd_transforms.h"

#include "brim/backends/cpu/util/fixed_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/util/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

template <size_t Count>
using Line = std::array<Vector, Count>;

// The points are 0, a, -a, b, -b and infinity. These two round less than 1 and 2 do, and their powers are exact.
constexpr float a = 0.625F;
constexpr float b = 1.5F;
// One over the product of each finite point's distances to the others.
constexpr float scale_0 = 1 / (a * a * b * b);
constexpr float scale_a = 1 / (2 * a * a * (a * a - b * b));
constexpr float scale_b = 1 / (2 * b * b * (b * b - a * a));

HWY_INLINE Vector times(float factor, Vector x) { return hn::Set(d, factor) * x; }
HWY_INLINE Vector times(float factor, Vector x, Vector plus) { return hn::MulAdd(hn::Set(d, factor), x, plus); }

HWY_INLINE Line<6> image_line(const Line<6>& x) {
  const Vector even_a = times(-b * b, x[2], x[4]);
  const Vector odd_a = times(-b * b, x[1], x[3]);
  const Vector even_b = times(-a * a, x[2], x[4]);
  const Vector odd_b = times(-a * a, x[1], x[3]);
  return {times(-a * a, times(-b * b, x[0], x[2]), even_a),
          times(a, odd_a, even_a),
          times(-a, odd_a, even_a),
          times(b, odd_b, even_b),
          times(-b, odd_b, even_b),
          times(-a * a, odd_a, times(-b * b, x[3], x[5]))};
}

HWY_INLINE Line<6> weight_line(const Line<3>& x) {
  const Vector even_a = times(scale_a * a * a, x[2], times(scale_a, x[0]));
  const Vector even_b = times(scale_b * b * b, x[2], times(scale_b, x[0]));
  return {times(scale_0, x[0]),
          times(scale_a * a, x[1], even_a),
          times(-scale_a * a, x[1], even_a),
          times(scale_b * b, x[1], even_b),
          times(-scale_b * b, x[1], even_b),
          x[2]};
}

HWY_INLINE Line<3> weight_adjoint_line(const Line<6>& x) {
  const Vector even_a = x[1] + x[2];
  const Vector even_b = x[3] + x[4];
  return {times(scale_a, even_a, times(scale_b, even_b, times(scale_0, x[0]))),
          times(scale_a * a, x[1] - x[2], times(scale_b * b, x[3] - x[4])),
          times(scale_a * a * a, even_a, times(scale_b * b * b, even_b, x[5]))};
}

HWY_INLINE Line<4> output_line(const Line<6>& x) {
  const Vector even_a = x[1] + x[2];
  const Vector odd_a = x[1] - x[2];
  const Vector even_b = x[3] + x[4];
  const Vector odd_b = x[3] - x[4];
  return {x[0] + even_a + even_b, times(a, odd_a, times(b, odd_b)), times(a * a, even_a, times(b * b, even_b)),
          times(a * a * a, odd_a, times(b * b * b, odd_b, x[5]))};
}

HWY_INLINE Line<6> output_adjoint_line(const Line<4>& x) {
  const Vector even_a = times(a * a, x[2], x[0]);
  const Vector odd_a = times(a * a, x[3], x[1]);
  const Vector even_b = times(b * b, x[2], x[0]);
  const Vector odd_b = times(b * b, x[3], x[1]);
  return {x[0], times(a, odd_a, even_a), times(-a, odd_a, even_a), times(b, odd_b, even_b), times(-b, odd_b, even_b),
          x[3]};
}

// For the small tile the points are 0, 1, -1 and infinity.

HWY_INLINE Line<4> image_line(const Line<4>& x) { return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]}; }

HWY_INLINE Line<4> small_weight_line(const Line<3>& x) {
  const Vector even = times(0.5F, x[0] + x[2]);
  return {x[0], times(0.5F, x[1], even), times(-0.5F, x[1], even), x[2]};
}

HWY_INLINE Line<2> output_line(const Line<4>& x) { return {x[0] + x[1] + x[2], x[1] - x[2] + x[3]}; }

/// Applies a transform down the columns of a square and then along its rows. Elements are numbered row by row.
template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Store>
HWY_INLINE void on_both_axes_at(int64_t channel, Load load, Store store) {
  Line<From> half_done[To];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    Line<From> line;
#pragma GCC unroll 6
    for (int row = 0; row < From; ++row) line[row] = load(row * From + column, channel);
    const Line<To> result = Transform(line);
#pragma GCC unroll 6
    for (int row = 0; row < To; ++row) half_done[row][column] = result[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    const Line<To> result = Transform(half_done[row]);
#pragma GCC unroll 6
    for (int column = 0; column < To; ++column) store(row * To + column, channel, result[column]);
  }
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Store>
HWY_INLINE void on_both_axes(int64_t channels, Load load, Store store) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    on_both_axes_at<From, To, Transform>(channel, load, store);
  }
}

/// The empty assembly keeps the compiler from working out an offset for each point, which it has no registers for.
HWY_INLINE void advance(float*& place, int64_t step) {
  place += step;
  asm("" : "+r"(place));
}

template <class T>
struct LoadPixels {
  const Pixels& pixels;

  HWY_INLINE Vector operator()(int index, int64_t channel) const {
    return load(reinterpret_cast<const T*>(pixels[index]) + channel);
  }
};

struct StoreTo {
  Points points;
  float* next = nullptr;

  HWY_INLINE void operator()(int index, int64_t channel, Vector value) {
    if (index == 0) next = points.data + channel;
    hn::StoreU(value, d, next);
    advance(next, points.stride);
  }
};

/// One point on each side of the square, and two within it.
constexpr bool is_sampled(int row, int column, int last) {
  const bool is_on_side = row == 0 || row == last || column == 0 || column == last;
  return is_on_side ? row == 1 || column == 1 : row == column && row <= 2;
}

/// Transforms the points of one vector of channels into `results`. Returns the size of what was cancelled on the way,
/// which is about 16 times a usual result. It is taken from the corners of the results, which depend on all points and
/// so bring any NaN or infinity, and from six points, which see the pixels and taps that a result may not.
template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
HWY_INLINE Vector transform_back(Vector* results, Points points, int64_t channel) {
  Vector scale = hn::Zero(d);
  float* top = points.data + channel;
  float* next = nullptr;
  const auto load = [&](int index, int64_t /*channel*/) __attribute__((always_inline)) {
    const int row = index / From;
    const int column = index % From;
    if (row == 0) {
      next = top;
      advance(top, points.stride);
    } else {
      advance(next, From * points.stride);
    }
    const Vector value = hn::LoadU(d, next);
    if (is_sampled(row, column, From - 1)) scale += hn::Abs(value);
    return value;
  };
  on_both_axes_at<From, To, Transform>(channel, load,
                                       [&](int index, int64_t /*channel*/, Vector value) { results[index] = value; });
  return scale + (hn::Abs(results[0]) + hn::Abs(results[To - 1])) +
         (hn::Abs(results[To * (To - 1)]) + hn::Abs(results[To * To - 1]));
}

/// AVX-512 has one instruction for the lesser of two magnitudes.
template <int Count>
HWY_INLINE Vector min_magnitude(const Vector (&values)[Count]) {
  Vector least[2] = {hn::Abs(values[0]), hn::Abs(values[Count - 1])};
#pragma GCC unroll 16
  for (int i = 1; i < Count - 1; ++i) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    least[i % 2].raw = _mm512_range_ps(least[i % 2].raw, values[i].raw, 0b1010);
#else
    least[i % 2] = hn::Min(least[i % 2], hn::Abs(values[i]));
#endif
  }
  return hn::Min(least[0], least[1]);
}

/// `least` is the smallest magnitude among each channel's results, and `rounding` the share of the scale below which it
/// may be a zero. Well above that, it is still suspect if it is small in most channels, which chance does not do.
HWY_INLINE auto find_doubtful(Vector least, Vector scale, float rounding) {
  const auto is_sound = hn::And(hn::Ge(least, times(rounding, scale)), hn::Lt(scale, hn::Set(d, 1e30F)));
  const bool has_outlier = 2 * hn::CountTrue(d, hn::Lt(least, times(0x1p-11F, scale))) > lanes;
  return hn::Not(has_outlier ? hn::FirstN(d, 0) : is_sound);
}

template <class T, int Side>
void image(Points to, const Pixels& from, int64_t channels) {
  on_both_axes<Side, Side, image_line>(channels, LoadPixels<T>{from}, StoreTo{to});
}

template <int Side, Line<Side> (*Transform)(const Line<3>&)>
void weight(Points to, const float* from, int64_t channels) {
  const auto load = [&](int i, int64_t channel) { return hn::LoadU(d, from + i * channels + channel); };
  on_both_axes<3, Side, Transform>(channels, load, StoreTo{to});
}

/// `values` holds a vector for each of `count` pixels.
HWY_NOINLINE void replace_lanes(float* values, int count, const float* is_doubtful, int64_t first_channel,
                                const std::function<TileValues(int64_t)>& plain) {
  for (int64_t lane = 0; lane < lanes; ++lane) {
    if (is_doubtful[lane] == 0) continue;
    const TileValues sums = plain(first_channel + lane);
    for (int i = 0; i < count; ++i) values[i * lanes + lane] = sums[i];
  }
}

template <class T, int Count>
HWY_INLINE void apply_step(Opcode step, Vector (&values)[Count], Vector x) {
  if (std::is_same_v<T, BFloat16> && step == Opcode::cast) {
#pragma GCC unroll 16
    for (Vector& value : values) value = rounded(value);
  } else if (step == Opcode::add) {
#pragma GCC unroll 16
    for (Vector& value : values) value += x;
  } else if (step == Opcode::multiply) {
#pragma GCC unroll 16
    for (Vector& value : values) value *= x;
  } else {
#pragma GCC unroll 16
    for (Vector& value : values) value /= x;
  }
}

template <class T, int Side>
void output(const Pixels& to, Points from, int64_t channels, const Epilogue& epilogue, const Pixels* addend,
            const std::function<TileValues(int64_t)>& plain) {
  constexpr int count = Side * Side;
  const bool is_whole = to[count - 1] != nullptr;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    Vector values[count];
    const Vector scale = transform_back<Side + 2, Side, output_line>(values, from, channel);
    if (!is_whole) {
#pragma GCC unroll 16
      for (int i = 1; i < count; ++i) values[i] = to[i] != nullptr ? values[i] : scale;
    }
    const auto doubtful = find_doubtful(min_magnitude(values), scale, 0x1p-20F);
    if (HWY_UNLIKELY(!hn::AllFalse(d, doubtful))) {
      HWY_ALIGN float copy[(count + 1) * lanes];
#pragma GCC unroll 16
      for (int i = 0; i < count; ++i) hn::Store(values[i], d, copy + i * lanes);
      hn::Store(hn::IfThenElseZero(doubtful, hn::Set(d, 1)), d, copy + count * lanes);
      replace_lanes(copy, count, copy + count * lanes, channel, plain);
#pragma GCC unroll 16
      for (int i = 0; i < count; ++i) values[i] = hn::Load(d, copy + i * lanes);
    }

    if (epilogue.bias != nullptr) apply_step<T>(Opcode::add, values, hn::LoadU(d, epilogue.bias + channel));
    int64_t at = channel;
    for (const Opcode step : epilogue.steps) {
      apply_step<T>(step, values, hn::LoadU(d, epilogue.operands + std::exchange(at, at + epilogue.operand_pitch)));
    }
    if (addend != nullptr) {
      if (std::is_same_v<T, BFloat16>) apply_step<T>(Opcode::cast, values, hn::Zero(d));
#pragma GCC unroll 16
      for (int i = 0; i < count; ++i) values[i] += LoadPixels<T>{*addend}(i, channel);
    }
    if (epilogue.has_relu) {
#pragma GCC unroll 16
      for (Vector& value : values) value = hn::IfThenZeroElse(hn::Le(value, hn::Zero(d)), value);
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) {
      if (auto* pixel = reinterpret_cast<T*>(to[i]); pixel != nullptr) store(values[i], pixel + channel);
    }
  }
}

template <class T, int Side>
TileValues plain_output(const Pixels& image, const float* filter, int64_t channels) {
  TileValues results{};
  for (int row = 0; row < Side; ++row) {
    Line<Side> sums;
    sums.fill(hn::Zero(d));
    for (int64_t channel = 0; channel < channels; channel += lanes) {
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        const Vector factor = hn::LoadU(d, filter + tap * channels + channel);
#pragma GCC unroll 4
        for (int column = 0; column < Side; ++column) {
          const auto* pixel = reinterpret_cast<const T*>(image[(row + tap / 3) * (Side + 2) + column + tap % 3]);
          if (pixel != nullptr) sums[column] = hn::MulAdd(factor, load(pixel + channel), sums[column]);
        }
      }
    }
    for (int i = 0; i < Side; ++i) results[row * Side + i] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
  }
  return results;
}

unsigned weight_adjoint(float* to, Points from, int64_t channels) {
  unsigned doubtful = 0;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    Vector taps[9];
    const Vector scale = transform_back<6, 3, weight_adjoint_line>(taps, from, channel);
    // An outlier at the image's edge is in one channel, and misses the taps along one side of the kernel.
    const auto side = [&](int first, int step) {
      return hn::Abs(taps[first]) + hn::Abs(taps[first + step]) + hn::Abs(taps[first + 2 * step]);
    };
    const Vector min_side = hn::Min(hn::Min(side(0, 1), side(6, 1)), hn::Min(side(0, 3), side(2, 3)));
    const auto found =
        hn::Or(find_doubtful(min_magnitude(taps), scale, 0x1p-22F), hn::Lt(min_side, times(0x1p-10F, scale)));
    if (!hn::AllFalse(d, found)) doubtful |= 1U << (channel / lanes);
#pragma GCC unroll 9
    for (int i = 0; i < 9; ++i) hn::StoreU(taps[i], d, to + i * channels + channel);
  }
  return doubtful;
}

template <class T>
void add_plain_weight(Points taps, const Pixels& image, int64_t input, const Pixels& output, int64_t filter) {
  Line<9> sums;
  sums.fill(hn::Zero(d));
  for (int i = 0; i < 16; ++i) {
    if (output[i] == nullptr) continue;
    const Vector factor = LoadPixels<T>{output}(i, filter);
#pragma GCC unroll 9
    for (int tap = 0; tap < 9; ++tap) {
      const auto* pixel = reinterpret_cast<const T*>(image[(i / 4 + tap / 3) * 6 + i % 4 + tap % 3]);
      if (pixel != nullptr) sums[tap] = times(pixel[input], factor, sums[tap]);
    }
  }
#pragma GCC unroll 9
  for (int tap = 0; tap < 9; ++tap) hn::StoreU(hn::LoadU(d, taps[tap]) + sums[tap], d, taps[tap]);
}

template <class T>
void output_adjoint(Points to, const Pixels& from, int64_t channels) {
  on_both_axes<4, 6, output_adjoint_line>(channels, LoadPixels<T>{from}, StoreTo{to});
}

template <class T>
const WinogradTransforms* transforms_for(int tile_side) {
  static constexpr WinogradTransforms small{2, image<T, 4>, weight<4, small_weight_line>, output<T, 2>,
                                            plain_output<T, 2>};
  static constexpr WinogradTransforms large{4,
                                            image<T, 6>,
                                            weight<6, weight_line>,
                                            output<T, 4>,
                                            plain_output<T, 4>,
                                            weight_adjoint,
                                            output_adjoint<T>,
                                            add_plain_weight<T>};
  return tile_side == small.tile_side ? &small : &large;
}

}  // namespace

const WinogradTransforms* find_transforms(int tile_side, DType pixels) {
  return pixels == bfloat16 ? transforms_for<BFloat16>(tile_side) : transforms_for<float>(tile_side);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_transforms);

const WinogradTransforms& winograd_transforms(int tile_side, DType pixels) {
  return *HWY_DYNAMIC_DISPATCH(find_transforms)(tile_side, pixels);
}

}  // namespace brim::detail::cpu
#endif
