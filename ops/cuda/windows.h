#pragma once

#include "brim/ops/cpu/convolution.h"

// Kernels that slide a window. They compute what their namesakes in ops/cpu/ do.

namespace brim::detail::cuda {

using cpu::ConvolutionProblem;

void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions);

/// One thread for each element of the output: slow, but it takes any dtype and sizes.
void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& output);

}  // namespace brim::detail::cuda
