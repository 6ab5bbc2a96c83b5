// This file is compiled once for each instruction set.

#include "brim/ops/cpu/winograd_transforms.h"

#include "brim/ops/cpu/fixed_vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/ops/cpu/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;
template <size_t Count>
using Line = std::array<Vector, Count>;

constexpr hn::ScalableTag<float> d;
constexpr int64_t lanes = hn::MaxLanes(d);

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

HWY_INLINE Line<4> response_line(const Line<6>& x) {
  const Vector even_a = x[1] + x[2];
  const Vector odd_a = x[1] - x[2];
  const Vector even_b = x[3] + x[4];
  const Vector odd_b = x[3] - x[4];
  return {x[0] + even_a + even_b, times(a, odd_a, times(b, odd_b)), times(a * a, even_a, times(b * b, even_b)),
          times(a * a * a, odd_a, times(b * b * b, odd_b, x[5]))};
}

HWY_INLINE Line<6> response_adjoint_line(const Line<4>& x) {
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

HWY_INLINE Line<2> response_line(const Line<4>& x) { return {x[0] + x[1] + x[2], x[1] - x[2] + x[3]}; }

/// Applies a transform down the columns of a square and then along its rows. Elements are numbered row by row.
template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Store>
HWY_INLINE void on_both_axes(int64_t channels, const Load& load, const Store& store) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    Line<From> half_done[To];
#pragma GCC unroll 6
    for (int column = 0; column < From; ++column) {
      Line<From> line;
#pragma GCC unroll 6
      for (int row = 0; row < From; ++row) line[row] = hn::LoadU(d, load(row * From + column) + channel);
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
}

struct StoreTo {
  Points points;

  HWY_INLINE void operator()(int index, int64_t channel, Vector value) const {
    hn::StoreU(value, d, points[index] + channel);
  }
};

struct StoreResponse {
  const Pixels& pixels;
  const float* bias;
  const Pixels* addend;
  bool rectifies;

  HWY_INLINE void operator()(int index, int64_t channel, Vector value) const {
    if (pixels[index] == nullptr) return;
    if (bias != nullptr) value += hn::LoadU(d, bias + channel);
    if (addend != nullptr) value += hn::LoadU(d, (*addend)[index] + channel);
    if (rectifies) value = hn::IfThenZeroElse(hn::Le(value, hn::Zero(d)), value);
    hn::StoreU(value, d, pixels[index] + channel);
  }
};

template <int Side>
void image(Points to, const Pixels& from, int64_t channels) {
  on_both_axes<Side, Side, image_line>(channels, [&](int i) { return from[i]; }, StoreTo{to});
}

template <int Side, Line<Side> (*Transform)(const Line<3>&)>
void weight(Points to, const float* from, int64_t channels) {
  on_both_axes<3, Side, Transform>(channels, [&](int i) { return from + i * channels; }, StoreTo{to});
}

template <int Side>
void response(const Pixels& to, Points from, int64_t channels, const float* bias, const Pixels* addend,
              bool rectifies) {
  on_both_axes<Side, Side - 2, response_line>(
      channels, [&](int i) { return from[i]; }, StoreResponse{to, bias, addend, rectifies});
}

void weight_adjoint(float* to, Points from, int64_t channels) {
  on_both_axes<6, 3, weight_adjoint_line>(channels, [&](int i) { return from[i]; }, StoreTo{{to, channels}});
}

void response_adjoint(Points to, const Pixels& from, int64_t channels) {
  on_both_axes<4, 6, response_adjoint_line>(channels, [&](int i) { return from[i]; }, StoreTo{to});
}

}  // namespace

const WinogradTransforms* find_transforms(int tile_side) {
  static constexpr WinogradTransforms small{2, image<4>, weight<4, small_weight_line>, response<4>};
  static constexpr WinogradTransforms large{4,           image<6>,       weight<6, weight_line>,
                                            response<6>, weight_adjoint, response_adjoint};
  return tile_side == small.tile_side ? &small : &large;
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_transforms);

const WinogradTransforms& winograd_transforms(int tile_side) {
  return *HWY_DYNAMIC_DISPATCH(find_transforms)(tile_side);
}

}  // namespace brim::detail::cpu
#endif
