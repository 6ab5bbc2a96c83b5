#include "brim/framework/util/check.h"
#include "brim/graph/control/body.h"
#include "brim/graph/control/pull_back.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim::detail {
namespace {

Outputs infer_carries(std::string_view op, const Subgraph& body, const Layouts& inputs, const Shape& sizes,
                      int64_t carries) {
  infer_guarded_body(op, body, inputs, sizes, carries);
  const size_t count = body->outputs.size();
  check(carries >= 1 && std::cmp_equal(count, carries), "{}: its body has {} outputs for {} carries", op, count,
        carries);
  Outputs outputs;
  for (size_t i = 0; i < count; ++i) outputs.push_back(dense_like(op, inputs[i], inputs[i].dtype, inputs[i].sizes));
  return outputs;
}

}  // namespace

Outputs While::infer(Arrays inputs) const {
  require_flag(name, inputs[0]);
  return infer_carries(name, body, layouts_from(inputs), sizes, carries);
}

Kernel While::prepare(Arrays layouts, Arrays /*outputs*/) const {
  const auto plan = std::make_shared<BodyPlan>(name, *body, layouts_from(layouts), *this, carries, carries);
  return [plan](Arrays inputs, Arrays outputs) {
    BodyPlan::Loop loop(*plan, layouts_from(inputs));
    while (is_true(loop.inputs[0])) loop.step();
    for (int i = 0; i < outputs.size(); ++i) store_result(name, loop.inputs[i], outputs[i]);
  };
}

Tensors While::gradient(const Backward& b) const {
  std::vector<bool> wanted;
  std::vector<bool> arriving;
  for (int i = 0; i < b.input_count(); ++i) wanted.push_back(b.needs(i));
  for (int i = 0; i < carries; ++i) arriving.push_back(b.grad(i).defined());
  Activity active(*body, wanted, arriving, carries);

  // It carries the gradients of the carries, and the running sums of those of the captures.
  std::vector<int> carried;
  Tensors inputs;
  for (int i = 0; i < b.input_count(); ++i) {
    active.inputs[i] = active.inputs[i] && is_inexact(b.dtype(i));
    if (!active.inputs[i]) continue;
    carried.push_back(i);
    inputs.push_back(i < carries && b.grad(i).defined() ? b.grad(i) : zeros_like(b.input(i)));
  }
  Tensors grads(b.input_count());
  if (carried.empty()) return grads;
  for (int i = 0; i < b.input_count(); ++i) inputs.push_back(b.input(i));
  std::vector<Array> forms;
  for (const Tensor& input : inputs) forms.push_back(form_of(input));

  Dataflow flow = trace_closed(forms, sizes, [&](const Tensors& given) {
    Tensors incoming(carries);
    for (size_t k = 0; k < carried.size() && carried[k] < carries; ++k) incoming[carried[k]] = given[k];
    Tensors found = pull_back(*body, {given.begin() + std::ssize(carried), given.end()}, active.inputs, incoming);
    for (size_t k = 0; k < carried.size(); ++k) found[k] = carried[k] < carries ? found[k] : given[k] + found[k];
    return found;
  });
  const Tensors results = call_all(
      WhileGradient{{sizes}, body, std::make_shared<const Dataflow>(std::move(flow)), carries, std::ssize(carried)},
      inputs);
  for (size_t k = 0; k < carried.size(); ++k) grads[carried[k]] = results[k];
  return grads;
}

Outputs WhileGradient::infer(Arrays inputs) const {
  check(gradients >= 1 && gradients < inputs.size(), "{}: {} inputs cannot hold {} gradients and a condition", name,
        inputs.size(), gradients);
  require_flag(name, inputs[static_cast<int>(gradients)]);
  infer_carries(name, body, layouts_from(inputs, static_cast<int>(gradients)), sizes, carries);
  return infer_carries(name, backward, layouts_from(inputs), sizes, gradients);
}

Kernel WhileGradient::prepare(Arrays layouts, Arrays /*outputs*/) const {
  const auto first = static_cast<int>(gradients);
  const auto forward = std::make_shared<BodyPlan>(name, *body, layouts_from(layouts, first), *this, carries, carries);
  // The steps' carries will come as the forward plan lays them out.
  Layouts later = layouts_from(layouts);
  for (int i = first; i < first + carries; ++i) later[i] = dense_like(name, later[i], later[i].dtype, later[i].sizes);
  const auto reversed = std::make_shared<BodyPlan>(name, *backward, later, *this, gradients, gradients + carries);
  return [=, this](Arrays inputs, Arrays outputs) {
    std::vector<Tensors> steps;
    for (BodyPlan::Loop loop(*forward, layouts_from(inputs, first)); is_true(loop.inputs[0]); loop.step()) {
      steps.emplace_back(loop.inputs.begin(), loop.inputs.begin() + carries);
    }
    BodyPlan::Loop loop(*reversed, layouts_from(inputs));
    for (; !steps.empty(); steps.pop_back()) {
      std::ranges::move(steps.back(), loop.inputs.begin() + first);
      loop.step();
    }
    for (int i = 0; i < first; ++i) store_result(name, loop.inputs[i], outputs[i]);
  };
}

Tensors WhileGradient::gradient(const Backward& /*backward*/) {
  fail(
      "while_loop: a graph can differentiate it only once; for a second derivative use scan, with a fixed count of "
      "steps");
}

}  // namespace brim::detail
