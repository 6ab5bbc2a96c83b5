#pragma once

#include "brim/backends/cpu/convolution/convolution.h"

// Kernels that slide a window. They compute what their namesakes in ops/cpu/ do.

namespace brim::detail::cuda {

using cpu::ConvolutionProblem;

void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions);
/// Each element of the output looks through the windows that hold it, so there are no atomics.
void max_pool_gradient(const Array& grad, const Array& positions, const Window& window, const Array& output);

/// One thread for each element of the output: slow, but it takes any dtype and sizes.
void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& output);

}  // namespace brim::detail::cuda
