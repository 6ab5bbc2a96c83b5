#pragma once

#include "brim/framework/op.h"
#include "brim/ops/pad/padded_axis.h"

// The modes that copy. Each kernel writes every element of its result once, which must not be empty.

namespace brim::detail::cpu {

/// `constants` are none for zero, one, a pair, or a (before, after) pair per axis.
Kernel pad_kernel(const Array& input, const Array& output, std::span<const PaddedAxis> axes,
                  std::span<const Scalar> constants);

/// Pads at once and returns true if setting up a kernel would take longer than that.
bool pad_if_small(const Array& input, const Array& output, std::span<const PaddedAxis> axes);

/// Each element adds up its copies in the order of their positions, and in at least float32.
Kernel pad_gradient_kernel(const Array& grad, const Array& result, std::span<const PaddedAxis> axes);

}  // namespace brim::detail::cpu
