#pragma once

#include <array>

#include "brim/ops/cpu/panel.h"

// Winograd's F(4x4, 3x3) gets a 4x4 tile of a convolution from 36 products where the plain sum takes 144. F(2x2, 3x3)
// takes 16 for 36, and its weights grow less. Each transform runs along channels, whose count is a multiple of the
// vector's lanes.
namespace brim::detail::cpu {

constexpr int points_for(int tile_side) { return (tile_side + 2) * (tile_side + 2); }

/// A run of channels for each point.
struct Points {
  float* data;
  int64_t stride;

  float* operator[](int point) const { return data + point * stride; }
  Points operator+(int64_t offset) const { return {data + offset, stride}; }
};

/// The first channel of each pixel, row by row.
using Pixels = std::array<float*, points_for(4)>;

struct WinogradTransforms {
  int tile_side;
  void (*image)(Points to, const Pixels& from, int64_t channels);
  /// `from` holds the nine taps, `channels` apart.
  void (*weight)(Points to, const float* from, int64_t channels);
  /// Skips the pixels that are null. `bias` and `addend` may be null.
  void (*response)(const Pixels& to, Points from, int64_t channels, const float* bias, const Pixels* addend,
                   bool rectifies);
  // The adjoints of the last two, for the gradient of the weight. Null for the small tile.
  void (*weight_adjoint)(float* to, Points from, int64_t channels);
  void (*response_adjoint)(Points to, const Pixels& from, int64_t channels);
};

const WinogradTransforms& winograd_transforms(int tile_side);

}  // namespace brim::detail::cpu
