#pragma once

#include "brim/framework/tensor.h"

namespace brim::nn {

/// Scales the gradients so that their joint norm is at most `max_norm`, and returns the norm that they had.
/// `norm_type` is positive, and may be infinity.
Tensor clip_grad_norm_(const Tensors& parameters, double max_norm, double norm_type = 2);

/// Limits each element of the gradients to [-clip_value, clip_value].
void clip_grad_value_(const Tensors& parameters, double clip_value);

}  // namespace brim::nn
