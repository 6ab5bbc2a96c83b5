#pragma once

#include "brim/framework/op.h"
#include "brim/ops/engine/axis_map.h"

namespace brim::detail::cuda {

/// As `cpu::resample_kernel`. Each element of the output gathers its own terms, so there are no atomics.
Kernel resample_kernel(AxisMaps maps, double zero = 0);

}  // namespace brim::detail::cuda
