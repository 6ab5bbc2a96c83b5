#pragma once

#include "brim/framework/tensor.h"

// The operators behind `nn::gelu` and `nn::silu`.
namespace brim::detail {

Tensor gelu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

}  // namespace brim::detail
