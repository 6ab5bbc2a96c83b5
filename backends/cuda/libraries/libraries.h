#pragma once

#include "brim/ops/kernels.h"

// The calls into cuBLASLt and cuDNN. Data is float32, float16 or bfloat16, and sums are float32. A library that is
// missing is an error.

namespace brim::detail::cuda {

/// A batch of row-major matrices, or of column-major ones if `is_transposed`.
struct Matrices {
  std::byte* data;
  int64_t rows, columns;
  int64_t leading;  // the stride from one row to the next, or from one column to the next
  int64_t batch_stride;
  bool is_transposed = false;
};

/// `product` is not transposed. `bias` is null, or a dense and aligned row to add to each of the product's. False if
/// the library has no kernel for these sizes.
bool multiply_with_cublas(void* stream, DType dtype, int64_t batch, const Matrices& a, const Matrices& b,
                          const Matrices& product, const std::byte* bias);

/// `kernels::matmul`, which also adds `bias` to each row, unless that is null.
void multiply(const Array& a, const Array& b, const Array& product, const Array* bias);

/// The image, the weight and the output are dense and channels-last, with 2 or 3 spatial axes. False if the library
/// has no kernel that takes them and gives the same bits on every run.
bool convolve_with_cudnn(void* stream, const ConvolutionProblem& problem, const std::array<Array, 3>& parts);

/// For what cuDNN does not take. One thread for each element of the result: slow, but for any dtype and sizes.
void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& result);

}  // namespace brim::detail::cuda
