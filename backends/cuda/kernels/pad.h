#pragma once

#include "brim/framework/op.h"
#include "brim/ops/pad/padded_axis.h"

namespace brim::detail::cuda {

/// As `cpu::pad_kernel`. The gradient is a `resample_kernel`.
Kernel pad_kernel(std::span<const PaddedAxis> axes, std::vector<Scalar> constants);

}  // namespace brim::detail::cuda
