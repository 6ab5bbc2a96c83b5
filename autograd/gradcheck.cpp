#include <cmath>

#include "brim/autograd/autograd.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/philox.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace {

using Complex = std::complex<double>;

bool is_checked(const Tensor& input) { return input.dtype() == float64 || input.dtype() == complex128; }

Tensor from_elements(const std::vector<Complex>& elements, const Tensor& model) {
  return reshape(tensor(elements, model.dtype(), model.device()), model.shape());
}

/// Fixed numbers of size 0.5 to 1.5 that leave the user's generator alone. Equal weights would hide a rule that
/// ignores or misplaces its incoming gradient.
Tensor weights_like(const Tensor& output, uint64_t stream) {
  const auto weight = [](uint32_t bits) { return (0.5 + bits * 0x1p-32) * ((bits & 1U) != 0 ? 1 : -1); };
  std::vector<Complex> elements(int64_t{output.numel()});
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto bits = detail::philox(i, stream, 1);
    elements[i] = {weight(bits[0]), weight(bits[1])};
  }
  return from_elements(elements, output);
}

/// A real number that depends on every inexact output.
Tensor weighted_total(const Tensors& outputs, const Tensors& weights) {
  Tensor total = zeros({}, float64);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (weights[i].defined()) total = total + sum(real(outputs[i] * conj(weights[i])));
  }
  return total;
}

/// The gradients of the weighted total, for the inputs that are checked.
Tensors gradients(const TensorFunction& function, Tensors inputs, const Tensors& weights) {
  const GradMode taped(true);
  Tensors targets;
  for (Tensor& input : inputs) {
    if (!is_checked(input)) continue;
    input = input.value().requires_grad_();
    targets.push_back(input);
  }
  const Tensor total = weighted_total(function(inputs), weights);
  if (total.requires_grad()) return grad({total}, targets, {}, true);
  for (Tensor& target : targets) target = zeros_like(target);
  return targets;
}

void check_order(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options, int order) {
  Tensors weights;
  for (const Tensor& output : function(inputs)) {
    weights.push_back(is_inexact(output.dtype()) ? weights_like(output, weights.size() + 64UL * order) : Tensor());
  }
  const Tensors analytic = gradients(function, inputs, weights);
  auto next = analytic.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_checked(inputs[i])) continue;
    const std::vector<Complex> found = (next++)->to_vector<Complex>();
    const auto slope = [&](size_t element, Complex direction) {
      const auto total_at = [&](double step) {
        std::vector<Complex> elements = inputs[i].to_vector<Complex>();
        elements[element] += direction * step;
        Tensors moved = inputs;
        moved[i] = from_elements(elements, inputs[i]);
        return weighted_total(function(moved), weights).item<double>();
      };
      return (total_at(options.eps) - total_at(-options.eps)) / (2 * options.eps);
    };
    for (size_t element = 0; element < found.size(); ++element) {
      const Complex expected(slope(element, 1), is_complex(inputs[i].dtype()) ? slope(element, {0, 1}) : 0);
      const auto shown = [&](Complex value) { return is_complex(inputs[i].dtype()) ? Scalar(value) : value.real(); };
      check(std::abs(found[element] - expected) <= options.atol + options.rtol * std::abs(expected),
            "gradcheck: derivative {} for element {} of input {} is {}, and finite differences give {}", order, element,
            i, shown(found[element]), shown(expected));
    }
  }
  if (order >= options.order) return;

  // The weights become inputs too, which checks each rule's derivative with respect to its incoming gradient.
  Tensors extended = inputs;
  std::copy_if(weights.begin(), weights.end(), std::back_inserter(extended),
               [](const Tensor& w) { return w.defined(); });
  const auto derivative = [&](const Tensors& arguments) {
    auto given = arguments.begin() + std::ssize(inputs);
    const Tensors primal(arguments.begin(), given);
    Tensors varied = weights;
    for (Tensor& weight : varied) {
      if (weight.defined()) weight = *given++;
    }
    return gradients(function, primal, varied);
  };
  check_order(derivative, extended, options, order + 1);
}

}  // namespace

void gradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options) {
  check<TypeError>(std::any_of(inputs.begin(), inputs.end(), is_checked),
                   "gradcheck: no input is float64 or complex128, and finite differences need that precision");
  Tensors values;
  for (const Tensor& input : inputs) values.push_back(input.detach());
  // Every evaluation makes the same random draws.
  const Tensor random_state = detail::random_state().value();
  const auto repeatable = [&](const Tensors& arguments) {
    detail::random_state().assign(random_state);
    return function(arguments);
  };
  check_order(repeatable, values, options, 1);
}

}  // namespace brim
