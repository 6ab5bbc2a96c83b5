#pragma once

#include "brim/framework/array.h"
#include "brim/ops/padded_axis.h"

namespace brim::detail::cpu {

/// Writes each element of `output` once. `constants` is a (before, after) pair per axis, if any axis needs one.
void pad(const Array& input, const Array& output, std::span<const PaddedAxis> axes, std::span<const Scalar> constants);

}  // namespace brim::detail::cpu
