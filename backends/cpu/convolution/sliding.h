#pragma once

#include "brim/backends/cpu/matmul/panel.h"

// The kernels of depthwise convolutions, with a channel in each lane. They slide along a line of the output, and load a
// pixel once for all the taps of a row that see it. In a group of channels that fits a vector, each channel is in turn
// spread over the lanes of its group.
namespace brim::detail::cpu {

/// How many pixels of a line are summed at a time.
inline constexpr int64_t strip_pixels = 8;

struct SlidingLine {
  /// Adjacent taps.
  struct Run {
    int64_t pixel;  // that its first tap sees in the first window
    int64_t tap;
  };

  /// The image's pixels that the windows see, row after row, up to the end of the last strip. Each has its channels
  /// adjacent.
  const std::byte* const* pixels;
  /// Of `SlidingKernels::taps` each, and of the single taps that those leave.
  std::span<const Run> runs, singles;
  int64_t stride;
  int64_t windows;
  /// Of a window, for each channel of a group.
  int64_t taps;
  int64_t group_channels;
  /// The output, or its gradient.
  ElementRows output;
  /// A vector may be read past the channels of any pixel, which is much faster where loads have no masks.
  bool has_room = false;
  /// What is read later, of which so many bytes are fetched into the cache for each vector of a strip. The
  /// processor does not foresee it. It need not all exist.
  const std::byte* ahead = nullptr;
  int64_t ahead_step = 0;
};

struct SlidingKernels {
  int64_t taps;
  /// Takes a weight in panels, whose rows run through the taps, and then the channels of a group.
  void (*convolve)(const SlidingLine& line, const float* weight, int64_t channels, const Epilogue& epilogue);
  /// Adds to `sums`, which has those rows for each vector of the channels [first, end).
  void (*add_weight_gradient)(const SlidingLine& line, float* sums, int64_t first, int64_t end);
};

/// For rows of so many adjacent taps. It takes runs that are no longer.
SlidingKernels sliding_kernels(int64_t taps, int64_t stride, bool has_groups, bool is_half);

}  // namespace brim::detail::cpu
