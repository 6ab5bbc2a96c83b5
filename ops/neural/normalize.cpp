#include "brim/ops/normalize.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

void check_floating(std::string_view op, std::string_view role, const Array& array) {
  check<TypeError>(is_floating(array.dtype), "{}: the {} is {}, and must be floating", op, role, array.dtype);
}

void check_operand(std::string_view op, std::string_view role, const Array& operand, const Ints& sizes) {
  check_floating(op, role, operand);
  check(broadcasts_to(operand.sizes, sizes), "{}: the {} has shape {}, and must broadcast to {}", op, role,
        operand.sizes, sizes);
}

void check_eps(std::string_view op, double eps) { check(eps >= 0, "{}: eps {} must not be negative", op, eps); }

/// Room for one statistic of `x` over `axes`.
Array statistic_of(std::string_view op, const Array& x, const Ints& axes) {
  check_floating(op, "input", x);
  Ints sizes = x.sizes;
  for (const int64_t axis : normalize_axes(op, axes, x.rank())) sizes[axis] = 1;
  return dense_like(op, x, compute_dtype(x.dtype), std::move(sizes));
}

/// Loads the inputs of a program one after the other, in the dtype of its arithmetic.
struct Loader {
  Program& program;
  DType compute;
  int next = 0;

  Term operator()(DType dtype) { return program.load(next++, dtype).cast(compute); }
  Term operator()() { return (*this)(compute); }
};

/// (x - center) * scale + shift, plus other * factor if those two follow. All broadcast to `x`.
struct ScaleShift {
  static constexpr std::string_view name = "scale_shift";
  static constexpr Traits traits{.min_inputs = 4, .max_inputs = 6, .keeps = Keeps::inputs, .broadcasts = true};

  Outputs infer(Arrays inputs) const {
    constexpr std::array roles{"input", "center", "scale", "shift", "other input", "factor"};
    check(inputs.size() != 5, "{}: takes 4 or 6 inputs and was given 5", name);
    for (int i = 0; i < inputs.size(); ++i) check_operand(name, roles[i], inputs[i], inputs[0].sizes);
    return {dense_like(name, inputs[0], inputs[0].dtype, inputs[0].sizes)};
  }

  void program(Arrays inputs, Program& program) const {
    Loader load{program, compute_dtype(inputs[0].dtype)};
    SmallVector<Term, 6> terms;
    for (const Array* input : inputs) terms.push_back(load(input->dtype));
    Term result = (terms[0] - terms[1]) * terms[2] + terms[3];
    if (inputs.size() == 6) result = result + terms[4] * terms[5];
    program.store(result.cast(inputs[0].dtype));
  }

  Tensors gradient(const Backward& backward) const {
    const DType compute = compute_dtype(backward.dtype());
    const auto input = [&](int i) { return backward.input(i).astype(compute); };
    const Tensor grad = backward.grad().astype(compute);
    const Tensor scaled = backward.needs(0) || backward.needs(1) ? grad * input(2) : Tensor();
    Tensors grads(backward.input_count());
    if (backward.needs(0)) grads[0] = scaled;
    if (backward.needs(1)) grads[1] = -scaled;
    if (backward.needs(2)) grads[2] = grad * (input(0) - input(1));
    if (backward.needs(3)) grads[3] = grad;
    if (backward.needs(4)) grads[4] = grad * input(5);
    if (backward.needs(5)) grads[5] = grad * input(4);
    return grads;
  }
};

/// From x, center and weights: the sums of weights, and of weights * (x - center), in one pass.
struct CenteredSums {
  static constexpr std::string_view name = "centered_sums";
  static constexpr Traits traits{.min_inputs = 3, .keeps = Keeps::inputs, .broadcasts = true};

  Ints axes;

  Attributes attributes() { return {{"axes", &axes}}; }

  Outputs infer(Arrays inputs) const {
    const Array total = statistic_of(name, inputs[0], axes);
    check_operand(name, "center", inputs[1], inputs[0].sizes);
    check_operand(name, "weight", inputs[2], inputs[0].sizes);
    return {total, total};
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    Program program;
    Loader load{program, compute_dtype(inputs[0].dtype())};
    const Term x = load(inputs[0].dtype());
    const Term center = load(inputs[1].dtype());
    const Term weights = load(inputs[2].dtype());
    program.reduce(Opcode::add, weights);
    program.reduce(Opcode::add, weights * (x - center));
    return evaluate(program, {inputs[0], inputs[1], inputs[2]}, Axes(axes).resolve(name, inputs[0].ndim()));
  }

  Tensors gradient(const Backward& backward) const {
    const DType compute = compute_dtype(backward.dtype());
    const auto grad = [&](int i) { return backward.grad(i).defined() ? backward.grad(i) : scalar_tensor(0, compute); };
    Tensors grads(3);
    if (backward.grad(1).defined() && (backward.needs(0) || backward.needs(1))) {
      const Tensor weighted = broadcast_to(backward.grad(1) * backward.input(2).astype(compute), backward.shape());
      if (backward.needs(0)) grads[0] = weighted;
      if (backward.needs(1)) grads[1] = -weighted;
    }
    if (backward.needs(2)) {
      grads[2] = call(ScaleShift{}, {backward.input(0).astype(compute), backward.input(1), grad(1), grad(0)});
    }
    return grads;
  }
};

double count_of(const Tensor& x, const Ints& axes) {
  return static_cast<double>(int64_t{count_along(x.shape(), axes)});
}

/// The mean of a sixteenth of `x`. It lies within four standard deviations of the true mean, whatever the data, so the
/// moments about it give the variance in one more pass and with little cancellation.
Tensor rough_mean(const Tensor& x, const Ints& axes) {
  constexpr int64_t fraction = 16;
  const auto* axis = std::find_if(axes.begin(), axes.end(), [&](int64_t i) { return x.size(i) >= fraction; });
  const Tensor part = axis == axes.end() ? x : slice(x, *axis, 0, divide_up(x.size(*axis), fraction));
  Program program;
  const Term value = Loader{program, compute_dtype(x.dtype())}(x.dtype());
  program.reduce(Opcode::add, value * value.constant(1 / count_of(part, axes)));
  return evaluate(program, {part}, axes)[0];
}

/// The sums of x - center, and of its square.
Tensors moments_about(const Tensor& x, const Tensor& center, const Ints& axes) {
  Program program;
  Loader load{program, center.dtype()};
  const Term value = load(x.dtype());
  const Term distance = value - load();
  program.reduce(Opcode::add, distance);
  program.reduce(Opcode::add, distance * distance);
  return evaluate(program, {x, center}, axes);
}

/// From x, weight and bias: the result, the mean and the variance.
struct Normalize {
  static constexpr std::string_view name = "normalize";
  static constexpr Traits traits{
      .min_inputs = 3, .keeps = Keeps::inputs | Keeps::output(1) | Keeps::output(2), .broadcasts = true};

  Ints axes;
  double eps = 1e-5;

  Attributes attributes() { return {{"axes", &axes}, {"eps", &eps}}; }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    const Array statistic = statistic_of(name, x, axes);
    check_operand(name, "weight", inputs[1], statistic.sizes);
    check_operand(name, "bias", inputs[2], statistic.sizes);
    check_eps(name, eps);
    return {dense_like(name, x, x.dtype, x.sizes), statistic, statistic};
  }

  /// The mean, the variance, and weight / sqrt(variance + eps).
  Tensors statistics(const Tensor& x, const Tensor& weight) const {
    const Ints reduced = Axes(axes).resolve(name, x.ndim());
    if (x.numel() == 0) {
      // A NaN would reach the gradient of the weight.
      const Array layout = statistic_of(name, array_of(x), axes);
      const Tensor one = ones(layout.sizes, layout.dtype, layout.device);
      return {zeros_like(one), one, one};
    }
    const Tensor center = rough_mean(x, reduced);
    const Tensors moments = moments_about(x, center, reduced);
    Program program;
    Loader load{program, center.dtype()};
    const Term count = program.constant(count_of(x, reduced), center.dtype());
    const Term offset = load() / count;
    const Term mean_square = load() / count;
    const Term variance = (mean_square - offset * offset).with(Opcode::maximum, count.constant(0));
    // A variance that has overflowed gives NaN, as in PyTorch. Dividing by infinity would give plausible zeros.
    const Term deviation = (variance + count.constant(eps)).with(Opcode::sqrt) + variance * count.constant(0);
    program.store(load() + offset);
    program.store(variance);
    program.store(load(weight.dtype()) / deviation);
    return evaluate(program, {moments[0], moments[1], center, weight});
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensors found = statistics(inputs[0], inputs[1]);
    return Tensors{call(ScaleShift{}, {inputs[0], found[0], found[2], inputs[2]}), found[0], found[1]};
  }

  Tensors gradient(const Backward& backward) const {
    const Tensor& x = backward.input();
    const Tensor& mean = backward.output(1);
    const auto plus = [](const Tensor& a, const Tensor& b) { return b.defined() ? a + b : a; };
    Tensors grads(3);
    Tensor mean_grad = backward.grad(1);
    Tensor variance_grad = backward.grad(2);
    Tensors direct;  // the terms of the gradient of x that pass through neither statistic
    if (const Tensor& grad = backward.grad(); grad.defined()) {
      const Tensors sums = call_all(CenteredSums{axes}, Tensors{x, mean, grad});
      const Tensor padded_variance = backward.output(2) + eps;
      const Tensor inverse_deviation = rsqrt(padded_variance);
      if (backward.needs(1)) grads[1] = sums[1] * inverse_deviation;
      if (backward.needs(2)) grads[2] = sums[0];
      if (backward.needs(0)) {
        const Tensor scale = backward.input(1).astype(mean.dtype()) * inverse_deviation;
        mean_grad = plus(-scale * sums[0], mean_grad);
        variance_grad = plus(scale * sums[1] / padded_variance * -0.5, variance_grad);
        direct = {grad, scale};
      }
    }
    if (backward.needs(0)) {
      const Dim count = maximum(count_along(x.shape(), normalize_axes(name, axes, x.ndim())), 1);
      const Tensor zero = scalar_tensor(0, mean.dtype());
      Tensors terms{x, mean, variance_grad.defined() ? variance_grad * 2 / count : zero,
                    mean_grad.defined() ? mean_grad / count : zero};
      terms.insert(terms.end(), direct.begin(), direct.end());
      grads[0] = call_all(ScaleShift{}, terms)[0];
    }
    return grads;
  }
};

BRIM_AT_STARTUP { register_ops<ScaleShift, CenteredSums, Normalize>(); }

Tensor given_or(const Tensor& given, double value) { return given.defined() ? given : scalar_tensor(value, float32); }

}  // namespace
}  // namespace detail

Normalized normalize(const Tensor& x, const Axes& axes, double eps, const Tensor& weight, const Tensor& bias) {
  const Tensors outputs = detail::call_all(detail::Normalize{axes.resolve("normalize", x.ndim()), eps},
                                           Tensors{x, detail::given_or(weight, 1), detail::given_or(bias, 0)});
  return {outputs[0], outputs[1], outputs[2]};
}

Tensor normalize_with(const Tensor& x, const Tensor& mean, const Tensor& variance, double eps, const Tensor& weight,
                      const Tensor& bias) {
  constexpr std::string_view op = "normalize_with";
  detail::check_eps(op, eps);
  for (const auto& [role, operand] :
       {std::pair{"input", &x}, {"mean", &mean}, {"variance", &variance}, {"weight", &weight}, {"bias", &bias}}) {
    if (operand->defined()) detail::check_operand(op, role, detail::array_of(*operand), detail::array_of(x).sizes);
  }
  const detail::TracerScope scope(x);
  const DType compute = compute_dtype(x.dtype());
  Tensor scale = rsqrt(variance.astype(compute) + eps);
  if (weight.defined()) scale = scale * weight.astype(compute);
  return detail::call(detail::ScaleShift{}, {x, mean, scale, detail::given_or(bias, 0)});
}

}  // namespace brim
