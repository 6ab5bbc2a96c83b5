#pragma once

#include "brim/ops/kernels.h"

namespace brim::detail::cpu {

/// The window that takes an output of stride 1 back to an image, with the kernel flipped.
Window reversed(Window window);

/// True for float64, and for anything empty.
bool needs_plain_loops(Arrays inputs, const Array& result);
/// By direct loops in float64, for any sizes.
void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& result);

}  // namespace brim::detail::cpu
