#pragma once

#include "brim/ops/pad.h"

namespace brim::detail {

/// Pads by zeros, lets `function` edit each line along each axis in turn, and then crops.
/// `widths` is before and after, for each axis in turn.
Tensor pad_by_function(const Tensor& x, const Shape& widths, bool crop, const PadFunction& function);

}  // namespace brim::detail
