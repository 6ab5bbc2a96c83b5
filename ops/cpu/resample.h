#pragma once

#include "brim/framework/op.h"
#include "brim/ops/axis_map.h"

namespace brim::detail::cpu {

/// The kernel that applies a linear map along every axis at once. Each sum has a fixed order.
/// Halves add up in float32. Integers wrap around, and need whole weights.
Kernel resample_kernel(AxisMaps maps);

}  // namespace brim::detail::cpu
