#include "brim/nn/init.h"

#include <cmath>
#include <numbers>

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/linalg.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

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

// Each element is drawn again until it is accepted.
void trunc_normal_(const Tensor& cell, double mean, double std, double a, double b) {
  check(std > 0 && a <= b, "trunc_normal_: std must be above 0 and a at most b, but they are {}, {} and {}", std, a, b);
  const Shape shape = cell.shape();
  const DType dtype = compute_dtype(cell.dtype());
  const double low = (a - mean) / std;
  const double high = (b - mean) / std;
  const double peak = std::clamp(0.0, low, high);
  const auto draw = [&] {
    if (std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2) > 0.5) {
      const Tensor z = randn(shape, dtype, cell.device());
      return where((z >= low) & (z <= high), z, NAN);
    }
    // Few normal numbers would fall in the range. So even ones are drawn, as far as the density is e^-20 of its peak.
    const double reach = std::sqrt(peak * peak + 40);
    const double first = std::max(low, -reach);
    const Tensor z = first + (std::min(high, reach) - first) * rand(shape, dtype, cell.device());
    return where(log(rand(shape, dtype, cell.device())) * 2 <= (peak - z) * (peak + z), z, NAN);
  };
  const Tensor z = while_loop([](const Tensor& now) { return any(isnan(now)); },
                              [&](const Tensor& now) { return where(isnan(now), draw(), now); }, draw());
  fill(cell, clip(z * std + mean, a, b));
}

void orthogonal_(const Tensor& cell, double gain) {
  check(cell.ndim() >= 2, "orthogonal_: the weight needs at least 2 axes, but its shape is {}", cell.sizes());
  const Tensor drawn = flatten(randn(cell.shape(), compute_dtype(cell.dtype()), cell.device()), 1);
  const bool is_wide = drawn.size(0) < drawn.size(1);
  const auto [q, r] = linalg::qr(is_wide ? transpose(drawn) : drawn);
  // With these signs, every orthonormal matrix is as likely as any other.
  const Tensor basis = q * sign(diagonal(r)) * gain;
  fill(cell, reshape(is_wide ? transpose(basis) : basis, cell.shape()));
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
