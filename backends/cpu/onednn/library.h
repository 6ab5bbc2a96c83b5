#pragma once

#include "brim/ops/kernels.h"

// All that the rest of the back end asks of oneDNN. In a build without it, absent.cpp stands for this folder.
namespace brim::detail::onednn {

bool is_present();
/// True if it beats Brim's kernels at any product of that dtype: on AMX, or without a fused multiply-add.
bool is_better_at(DType dtype);
/// To AVX2, or else to SSE.
void limit_instructions(bool allows_avx2);

// Each gives an empty kernel for what oneDNN cannot do. No operand is empty, or has float64.
Kernel prepare_matmul(const Array& a, const Array& b, const Array& product);
Kernel prepare_convolution(std::string_view op, const ConvolutionProblem& problem, Arrays inputs, const Array& result);

}  // namespace brim::detail::onednn
