#pragma once

#include <functional>
#include <string>

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor.h"

namespace brim {

/// The gradients of `outputs` with respect to `inputs`, which leaves every `grad()` alone.
///
/// A missing or undefined entry of `grad_outputs` is 1, and needs an output with one element. An input that the
/// outputs do not depend on gets zeros. With `create_graph` the result can be differentiated again.
/// The tape is freed unless `create_graph` or `retain_graph` is set.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs = {}, bool create_graph = false,
             bool retain_graph = false);

using TensorFunction = std::function<Tensors(const Tensors&)>;

/// Gives one gradient per input, undefined for none. A gradient of an output that led nowhere arrives as zeros.
using GradientFunction = std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& grads)>;

/// `forward` with a gradient of your own. Written in operators, both also work under `hybridize`.
TensorFunction custom_function(std::string name, TensorFunction forward, GradientFunction gradient);

struct GradcheckOptions {
  double eps = 1e-6;
  double atol = 1e-6;
  double rtol = 1e-5;
  /// 2 also checks the gradient of the gradient, and so on.
  int order = 1;
};

/// Compares gradients with central differences, for each float64 or complex128 input, and throws a ValueError that
/// names the first element that differs. Other inputs are passed through.
void gradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options = {});

}  // namespace brim
