#include "brim/nn/init.h"

#include <cmath>
#include <numbers>

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/random.h"

namespace brim::nn::init {
namespace {

void fill(const Tensor& cell, const Operand& value) {
  const auto scope = no_grad();
  cell.assign(value);
}

/// How many inputs feed one output, or how many outputs one input feeds. At least 1, for an empty weight.
double fan(const Tensor& weight, FanMode mode) {
  check(weight.ndim() >= 2, "init: a fan needs a weight with at least 2 axes, but the shape is {}", weight.sizes());
  Ints sizes = weight.sizes();
  sizes.erase_at(mode == FanMode::fan_in ? 0 : 1);
  return static_cast<double>(std::max<int64_t>(detail::element_count("init", sizes), 1));
}

double xavier_deviation(const Tensor& weight, double gain) {
  return gain * std::sqrt(2 / (fan(weight, FanMode::fan_in) + fan(weight, FanMode::fan_out)));
}

double kaiming_deviation(const Tensor& weight, const KaimingOptions& options) {
  return calculate_gain(options.nonlinearity, options.a) / std::sqrt(fan(weight, options.mode));
}

void uniform_with_deviation(const Tensor& cell, double deviation) {
  uniform_(cell, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

}  // namespace

double calculate_gain(Nonlinearity nonlinearity, double param) {
  switch (nonlinearity) {
    case Nonlinearity::tanh:
      return 5.0 / 3;
    case Nonlinearity::relu:
      return std::numbers::sqrt2;
    case Nonlinearity::leaky_relu:
      return std::sqrt(2 / (1 + param * param));
    case Nonlinearity::selu:
      return 0.75;
    default:
      return 1;
  }
}

void constant_(const Tensor& cell, const Scalar& value) { fill(cell, value); }
void zeros_(const Tensor& cell) { fill(cell, 0); }
void ones_(const Tensor& cell) { fill(cell, 1); }

void uniform_(const Tensor& cell, double a, double b) {
  check(a <= b, "uniform_: the lower bound {} is above the upper bound {}", a, b);
  fill(cell, rand(cell.shape(), compute_dtype(cell.dtype()), cell.device()) * (b - a) + a);
}

void normal_(const Tensor& cell, double mean, double std) {
  check(std >= 0, "normal_: std must be at least 0, but is {}", std);
  fill(cell, randn(cell.shape(), compute_dtype(cell.dtype()), cell.device()) * std + mean);
}

void xavier_uniform_(const Tensor& cell, double gain) { uniform_with_deviation(cell, xavier_deviation(cell, gain)); }
void xavier_normal_(const Tensor& cell, double gain) { normal_(cell, 0, xavier_deviation(cell, gain)); }

void kaiming_uniform_(const Tensor& cell, const KaimingOptions& options) {
  uniform_with_deviation(cell, kaiming_deviation(cell, options));
}

void kaiming_normal_(const Tensor& cell, const KaimingOptions& options) {
  normal_(cell, 0, kaiming_deviation(cell, options));
}

}  // namespace brim::nn::init
