#pragma once

#include "brim/backends/cuda/kernels/windows.h"

namespace brim::detail::cuda {

/// For float32, float16 and bfloat16. The batch axes broadcast.
void matmul(const Array& a, const Array& b, const Array& product);

void convolve(const ConvolutionProblem& problem, Arrays inputs, const Array& output);

}  // namespace brim::detail::cuda
