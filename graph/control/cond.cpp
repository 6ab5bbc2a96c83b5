#include "brim/framework/util/check.h"
#include "brim/graph/control/body.h"
#include "brim/graph/control/pull_back.h"

namespace brim::detail {

Outputs Cond::infer(Arrays inputs) const {
  require_flag(name, inputs[0]);
  const Layouts captures = layouts_from(inputs, 1);
  const std::optional<Layouts> when_true = infer_guarded_body(name, if_true, captures, sizes);
  const std::optional<Layouts> when_false = infer_guarded_body(name, if_false, captures, sizes);
  const Layouts first = when_true ? *when_true : when_false ? *when_false : infer_body(name, if_true, captures, sizes);
  const Layouts second = when_false.value_or(first);
  check(if_true->outputs.size() == if_false->outputs.size() && !first.empty(),
        "cond: its branches have {} and {} results", if_true->outputs.size(), if_false->outputs.size());
  Outputs outputs;
  for (size_t i = 0; i < first.size(); ++i) {
    const auto& [a, b] = std::tie(first[i], second[i]);
    check(a.dtype == b.dtype && sizes_agree(a.sizes, b.sizes),
          "cond: tensor {} of the result is {} in one branch and {} in the other, and a graph needs them alike", i, a,
          b);
    outputs.push_back(dense_array(name, a.dtype, a.device, a.sizes));
  }
  require_fixed_sizes(name, inputs, sizes, outputs);
  return outputs;
}

std::optional<Tensors> Cond::expand(std::span<const Tensor> inputs) const {
  if (!inlined || takes_sizes_from_data(*if_true)) return {};
  Tensors sources(inputs.begin() + 1, inputs.end());
  for (const Dim& size : sizes) sources.push_back(size.to_tensor());
  return replay(*if_true, sources);
}

Kernel Cond::prepare(Arrays layouts, Arrays /*outputs*/) const {
  const auto plan_of = [&](const Subgraph& body) {
    return std::make_shared<BodyPlan>(name, *body, layouts_from(layouts, 1), *this, 0, body->inputs.size());
  };
  const auto first = plan_of(if_true);
  return [first, second = if_false == if_true ? first : plan_of(if_false)](Arrays inputs, Arrays outputs) {
    BodyPlan::Loop branch(is_true(share(inputs[0], nullptr)) ? *first : *second, layouts_from(inputs, 1));
    int next = 0;
    for (const Tensor& result : branch.step()) store_result(name, result, outputs[next++]);
  };
}

/// A branch again, whose bodies take the captures and then the gradients that have come.
Tensors Cond::gradient(const Backward& b) const {
  const int captures = b.input_count() - 1;
  Tensors inputs{b.input(0)};
  std::vector<bool> wanted;
  std::vector<bool> arriving;
  for (int i = 1; i <= captures; ++i) {
    inputs.push_back(b.input(i));
    wanted.push_back(b.needs(i));
  }
  for (int i = 0; i < std::ssize(if_true->outputs); ++i) {
    arriving.push_back(b.grad(i).defined());
    if (arriving.back()) inputs.push_back(b.grad(i));
  }
  const Activity first(*if_true, wanted, arriving, 0);
  const Activity second(*if_false, wanted, arriving, 0);
  for (int i = 0; i < captures; ++i) wanted[i] = first.inputs[i] || second.inputs[i];
  Tensors grads(b.input_count());
  if (std::ranges::count(wanted, true) == 0) return grads;

  std::vector<Array> forms;
  for (size_t i = 1; i < inputs.size(); ++i) forms.push_back(form_of(inputs[i]));
  const auto backward_of = [&](const Subgraph& body) {
    return std::make_shared<const Dataflow>(trace_closed(forms, sizes, [&](Tensors given) {
      auto next = given.begin() + captures;
      Tensors incoming;
      for (const bool arrives : arriving) incoming.push_back(arrives ? *next++ : Tensor());
      given.erase(given.begin() + captures, next);
      return pull_back(*body, given, wanted, incoming);
    }));
  };
  const Subgraph when_true = backward_of(if_true);
  const Tensors results = call_all(Cond{{sizes}, when_true, inlined ? when_true : backward_of(if_false)}, inputs);
  auto next = results.begin();
  for (int i = 0; i < captures; ++i) grads[i + 1] = wanted[i] ? *next++ : Tensor();
  return grads;
}

}  // namespace brim::detail
