#pragma once

#include "brim/ops/pad/operator.h"

// The modes whose border is computed and not copied: the four statistics and `linear_ramp`. They are written in
// other operators, so they need no kernel on any device.

namespace brim::detail {

constexpr bool is_statistic(PadMode mode) { return mode >= PadMode::maximum && mode <= PadMode::median; }
constexpr bool is_computed(PadMode mode) { return is_statistic(mode) || mode == PadMode::linear_ramp; }

/// Refuses an `x` from which `pad` cannot compute its borders.
void check_computed_pad(const Pad& pad, const Array& x);

/// For an `x` that is not empty, and sizes that are known.
Tensor computed_pad(const Pad& pad, const Tensor& x);

Tensor computed_pad_gradient(const Pad& pad, const Backward& backward);

}  // namespace brim::detail
