// `grad` of a function, and `jvp`, both from the tape.

#include "brim/autograd/tape.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/graph/transforms.h"
#include "brim/ops/creation.h"

namespace brim::detail {
namespace {

/// A call that is on the tape whatever the mode, with places of its own there for the inputs.
struct TapedCall {
  TapedCall(std::string_view op, const TensorFunction& function, const Tensors& given) {
    const bool is_taped = is_grad_enabled();
    const GradMode taped(true);
    const uint64_t first = next_sequence();
    for (const Tensor& x : values_of(given)) {
      check<TypeError>(is_inexact(x.dtype()), "{}: an argument is {}, which has no derivative", op, x.dtype());
      inputs.push_back(x.requires_grad() ? with_gradient_of(x.detach(), x) : with_history(x, std::make_shared<Leaf>()));
    }
    outputs = values_of(function(inputs));
    is_differentiable = is_taped && !edges_into(outputs, first).empty();
  }

  Tensors inputs;
  Tensors outputs;
  /// The outputs depend on a tensor from outside that requires a gradient.
  bool is_differentiable;
};

}  // namespace

Tensors grad_flat(const TensorFunction& function, const Tensors& inputs) {
  const TapedCall call("grad", function, inputs);
  check(call.outputs.size() == 1, "grad: the function must give one tensor, and gave {}", call.outputs.size());
  if (call.outputs[0].requires_grad()) return grad(call.outputs, call.inputs, {}, call.is_differentiable);
  Tensors nothing;
  for (const Tensor& x : call.inputs) nothing.push_back(zeros_like(x));
  return nothing;
}

// The backward pass is linear in the gradient that it starts from, so its own backward pass is the forward derivative.
Tensors jvp_flat(const TensorFunction& function, const Tensors& primals, const Tensors& tangents) {
  check(primals.size() == tangents.size(), "jvp: there are {} primals and {} tangents", primals.size(),
        tangents.size());
  Tensors directions;
  for (size_t i = 0; i < primals.size(); ++i) {
    const Array& primal = array_of(primals[i]);
    check(sizes_agree(primal.sizes, array_of(tangents[i]).sizes), "jvp: primal {} has shape {}, and its tangent {}", i,
          primal.sizes, array_of(tangents[i]).sizes);
    directions.push_back(tangents[i].astype(primal.dtype));
  }
  const TapedCall call("jvp", function, primals);
  const bool keeps_tape = call.is_differentiable || std::ranges::any_of(directions, &Tensor::requires_grad);
  Tensors starts;
  for (const Tensor& y : call.outputs)
    starts.push_back(with_history(zeros_like(y), is_inexact(y.dtype()) ? std::make_shared<Leaf>() : nullptr));
  Tensors pulled = run_backward(call.outputs, starts, &call.inputs, {.create_graph = true});
  for (size_t i = 0; i < pulled.size(); ++i) {
    if (!pulled[i].defined()) pulled[i] = directions[i].detach();  // not on the tape, and so passed over
  }
  const Tensors pushed = run_backward(pulled, directions, &starts, {.create_graph = keeps_tape});

  Tensors results;
  for (const Tensor& y : call.outputs) results.push_back(call.is_differentiable ? y : y.detach());
  for (size_t i = 0; i < pushed.size(); ++i) results.push_back(pushed[i].defined() ? pushed[i] : starts[i].detach());
  return results;
}

}  // namespace brim::detail
