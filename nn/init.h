#pragma once

#include "brim/framework/tensor.h"

// Each function gives a cell a new value. A weight's axes are (outputs, inputs, kernel...).
namespace brim::nn::init {

enum class Nonlinearity : uint8_t { linear, sigmoid, tanh, relu, leaky_relu, selu };
enum class FanMode : uint8_t { fan_in, fan_out };

/// The factor on a weight's spread that keeps activations at one scale. `param` is the slope of `leaky_relu`.
double calculate_gain(Nonlinearity nonlinearity, double param = 0.01);

void constant_(const Tensor& cell, const Scalar& value);
void zeros_(const Tensor& cell);
void ones_(const Tensor& cell);
void uniform_(const Tensor& cell, double a = 0, double b = 1);
void normal_(const Tensor& cell, double mean = 0, double std = 1);
/// Normal, but only between `a` and `b`.
void trunc_normal_(const Tensor& cell, double mean = 0, double std = 1, double a = -2, double b = 2);
/// As a matrix with a row for each output, its rows are orthonormal, or its columns if those are fewer.
void orthogonal_(const Tensor& cell, double gain = 1);
void xavier_uniform_(const Tensor& cell, double gain = 1);
void xavier_normal_(const Tensor& cell, double gain = 1);

struct KaimingOptions {
  /// The slope of `leaky_relu`.
  double a = 0;
  FanMode mode = FanMode::fan_in;
  Nonlinearity nonlinearity = Nonlinearity::leaky_relu;
};

void kaiming_uniform_(const Tensor& cell, const KaimingOptions& options = {});
void kaiming_normal_(const Tensor& cell, const KaimingOptions& options = {});

}  // namespace brim::nn::init
