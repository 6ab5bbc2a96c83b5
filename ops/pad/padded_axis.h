#pragma once

#include <limits>

#include "brim/ops/pad.h"

namespace brim::detail {

/// Positions of a padded axis, one after another, whose sources are evenly spaced.
/// Reflecting (a b c d) by (2, 2) gives three: (c b) (a b c d) (c b), with steps -1, 1 and -1.
struct Stretch {
  static constexpr int64_t constant_before = -2;
  static constexpr int64_t constant_after = -1;
  static constexpr int64_t endless = std::numeric_limits<int64_t>::max();

  int64_t from;  // the first source, or one of the constants
  int64_t step;
  int64_t length;           // may reach past the end of the output
  int64_t reflections = 0;  // how many edges lie between here and the input; negative before it
};

/// Where each position of one axis of a pad's output comes from.
struct PaddedAxis {
  PadMode mode = PadMode::constant;
  int64_t first = 0;  // the input is [first, first + size)
  int64_t size = 1;
  int64_t before = 0;  // the width added before the input; a negative one crops

  /// The stretch that starts at position `to` of the output.
  Stretch at(int64_t to) const {
    const int64_t position = to - before;
    if (position >= 0 && position < size) return {first + position, 1, size - position};
    const bool is_before = position < 0;
    const int64_t rest = is_before ? -position : Stretch::endless;
    if (mode == PadMode::constant) return {is_before ? Stretch::constant_before : Stretch::constant_after, 0, rest};
    if (mode == PadMode::edge || size == 1) return {is_before ? first : first + size - 1, 0, rest};

    const int64_t span = mode == PadMode::reflect ? size - 1 : size;
    // Most pads are narrower than the axis, and need no division.
    int64_t turns = is_before ? -1 : 1;
    int64_t phase = position - turns * span;
    if (phase < 0 || phase >= span) {
      turns = position / span - (position % span < 0 ? 1 : 0);
      phase = position % span + (position % span < 0 ? span : 0);
    }
    if (mode == PadMode::wrap) return {first + phase, 1, span - phase};
    if (turns % 2 == 0) return {first + phase, 1, span - phase, turns};
    return {first + size - 1 - phase, -1, span - phase, turns};
  }
};

}  // namespace brim::detail
