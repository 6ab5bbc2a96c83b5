#pragma once

#include "brim/framework/op.h"
#include "brim/ops/engine/axis_map.h"

namespace brim::detail::cpu {

/// The kernel that applies a linear map along every axis at once. Each sum has a fixed order.
/// Halves add up in float32. Integers wrap around, and need whole weights.
/// Sums start from `zero`. Only -0.0 leaves the sign of every first term alone.
Kernel resample_kernel(AxisMaps maps, double zero = 0);

}  // namespace brim::detail::cpu
