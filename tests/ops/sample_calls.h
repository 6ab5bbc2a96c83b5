#pragma once

#include "samples.h"

// What the generic tests do with a sample, on any device.

namespace brim::testing {

inline bool is_double(const Tensor& x) { return real_dtype(x.dtype()) == float64; }

/// The inputs with float64 turned into `dtype`, and complex128 into its match.
inline Tensors in_precision(Tensors inputs, DType dtype) {
  for (Tensor& input : inputs) {
    if (is_double(input) && dtype != float64) input = input.astype(is_complex(input.dtype()) ? complex64 : dtype);
  }
  return inputs;
}

/// For results that may differ by the order of their sums.
inline double rounding_tolerance(DType dtype) {
  if (dtype == bfloat16) return 2e-2;
  if (dtype == float16) return 3e-3;
  if (!is_inexact(dtype)) return 0;
  return real_dtype(dtype) == float32 ? 3e-5 : 1e-12;
}

/// The outputs, then the gradient of each inexact input. The incoming gradients are the same on every call.
inline Tensors values_and_gradients(const TensorFunction& function, Tensors inputs) {
  Tensors leaves;
  for (Tensor& input : inputs) {
    if (is_inexact(input.dtype())) leaves.push_back(input = input.detach().requires_grad_());
  }
  Tensors results = function(inputs);
  manual_seed(1);
  Tensors outputs;
  Tensors incoming;
  for (const Tensor& output : results) {
    if (!output.requires_grad()) continue;
    outputs.push_back(output);
    const Tensor noise = is_complex(output.dtype()) ? complex_values(output.shape()) : values(output.shape());
    incoming.push_back(noise.astype(output.dtype()).to(output.device()));
  }
  if (outputs.empty()) return results;
  for (const Tensor& gradient : grad(outputs, leaves, incoming)) results.push_back(gradient);
  return results;
}

}  // namespace brim::testing
