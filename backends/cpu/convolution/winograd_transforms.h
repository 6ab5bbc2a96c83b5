#pragma once

#include <array>
#include <functional>

#include "brim/backends/cpu/matmul/panel.h"

// Winograd's F(4x4, 3x3) gets a 4x4 tile of a convolution from 36 products where the plain sum takes 144. F(2x2, 3x3)
// takes 16 for 36, and its weights grow less. Each transform runs along channels, whose count is a multiple of the
// vector's lanes.
//
// It mixes all the pixels of a tile and cancels them again, so its rounding is a share of the largest of them. A result
// is doubtful if it is not far above that rounding, as an exact zero or the neighbour of a huge pixel is not, or if a
// NaN, an infinity or an overflow is about. The transforms that give results find those, and plain sums replace them.
namespace brim::detail::cpu {

constexpr int points_for(int tile_side) { return (tile_side + 2) * (tile_side + 2); }

/// A run of channels for each point.
struct Points {
  float* data;
  int64_t stride;

  float* operator[](int point) const { return data + point * stride; }
  Points operator+(int64_t offset) const { return {data + offset, stride}; }
};

/// The first channel of each pixel, row by row, in the dtype that the transforms are for.
using Pixels = std::array<std::byte*, points_for(4)>;

/// One channel of each pixel of a tile of the output.
using TileValues = std::array<float, 16>;

struct WinogradTransforms {
  int tile_side;
  void (*image)(Points to, const Pixels& from, int64_t channels);
  /// `from` holds the nine taps, `channels` apart.
  void (*weight)(Points to, const float* from, int64_t channels);
  /// Skips the pixels of `to` that are null, and asks `plain` for a doubtful channel. `addend` may be null.
  void (*output)(const Pixels& to, Points from, int64_t channels, const Epilogue& epilogue, const Pixels* addend,
                 const std::function<TileValues(int64_t channel)>& plain);
  /// `filter` holds the nine taps, `channels` apart. Null pixels are in no product.
  TileValues (*plain_output)(const Pixels& image, const float* filter, int64_t channels);

  // For the gradient of the weight. Null for the small tile.
  /// Returns a bit for each vector of channels that has a doubtful one.
  unsigned (*weight_adjoint)(float* to, Points from, int64_t channels);
  void (*output_adjoint)(Points to, const Pixels& from, int64_t channels);
  /// Adds the products of channel `input` of the image and the vector at `filter` of the output to the nine taps.
  void (*add_plain_weight)(Points taps, const Pixels& image, int64_t input, const Pixels& output, int64_t filter);
};

const WinogradTransforms& winograd_transforms(int tile_side, DType pixels = float32);

}  // namespace brim::detail::cpu
