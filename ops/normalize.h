#pragma once

#include "brim/framework/tensor.h"

namespace brim {

/// The statistics keep the reduced axes, and are float32 for a half type. The variance is biased.
/// Those of no elements are 0 and 1.
struct Normalized {
  Tensor output, mean, variance;
};

/// (x - mean) / sqrt(variance + eps) * weight + bias, with the statistics of `x` over `axes`.
/// `weight` and `bias` broadcast to `x`, and have size 1 along `axes`.
Normalized normalize(const Tensor& x, const Axes& axes, double eps, const Tensor& weight = {}, const Tensor& bias = {});

/// The same with given statistics, which broadcast to `x`.
Tensor normalize_with(const Tensor& x, const Tensor& mean, const Tensor& variance, double eps,
                      const Tensor& weight = {}, const Tensor& bias = {});

}  // namespace brim
