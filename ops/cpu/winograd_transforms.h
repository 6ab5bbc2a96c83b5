#pragma once

#include <array>

#include "brim/ops/cpu/panel.h"

// Winograd's F(4x4, 3x3) gets a 4x4 tile of a convolution from 36 products where the plain sum takes 144. Each
// transform runs along channels, whose count is a multiple of the vector's lanes.
namespace brim::detail::cpu {

inline constexpr int tile_side = 4;
inline constexpr int point_side = 6;
inline constexpr int point_count = point_side * point_side;

/// A run of channels for each of the 36 points.
struct Points {
  float* data;
  int64_t stride;

  float* operator[](int point) const { return data + point * stride; }
  Points operator+(int64_t offset) const { return {data + offset, stride}; }
};

/// The first channel of each pixel, row by row.
template <int Side>
using Pixels = std::array<float*, size_t{Side} * Side>;

struct WinogradTransforms {
  void (*image)(Points to, const Pixels<point_side>& from, int64_t channels);
  /// `from` holds the nine taps, `channels` apart.
  void (*weight)(Points to, const float* from, int64_t channels);
  /// Skips the pixels that are null. `bias` and `addend` may be null.
  void (*response)(const Pixels<tile_side>& to, Points from, int64_t channels, const float* bias,
                   const Pixels<tile_side>* addend, bool rectifies);
  // The adjoints of the last two, for the gradient of the weight.
  void (*weight_adjoint)(float* to, Points from, int64_t channels);
  void (*response_adjoint)(Points to, const Pixels<tile_side>& from, int64_t channels);
};

const WinogradTransforms& winograd_transforms();

}  // namespace brim::detail::cpu
