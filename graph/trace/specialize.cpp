#include "brim/graph/trace/specialize.h"

#include "brim/autograd/tape.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/trace/recorder.h"

namespace brim::detail {
namespace {

/// Makes `result.backward` of what was recorded after the forward graph.
void split_backward(const Dataflow& joint, std::vector<NamedValue> gradients, Specialization& result) {
  const Dataflow& forward = result.forward;
  Dataflow& backward = result.backward;
  backward = {.values = joint.values,
              .constants = joint.constants,
              .nodes = {joint.nodes.begin() + std::ssize(forward.nodes), joint.nodes.end()},
              .outputs = std::move(gradients)};
  std::vector<bool> used = remove_dead_code(backward);
  for (const Constant& constant : backward.constants) used[constant.value] = false;
  for (ValueId id = 0; id < std::ssize(forward.values); ++id) {
    if (!used[id]) continue;
    result.saved.push_back(id);
    backward.inputs.push_back({"saved", id});
  }
  backward.inputs.insert(backward.inputs.end(), joint.inputs.begin() + std::ssize(forward.inputs), joint.inputs.end());
}

}  // namespace

Specialization specialize(const Dataflow& flow, const Tensors& sources, const std::vector<bool>& needs_grad,
                          const std::vector<bool>* incoming) {
  const auto recorder = std::make_shared<Recorder>(Recorder::Mode::specific);
  const TracerScope scope(recorder.get());
  const GradMode taped(true);
  Tensors symbols;
  for (size_t i = 0; i < sources.size(); ++i) {
    symbols.push_back(with_history(recorder->add_input("source", array_of(sources[i]), sources[i]),
                                   needs_grad[i] ? std::make_shared<Leaf>() : nullptr));
  }
  const Tensors sinks = replay(flow, symbols);
  std::vector<NamedValue> outputs;
  for (const Tensor& sink : sinks) outputs.push_back({"sink", recorder->id_of(sink)});
  Specialization result{.forward = recorder->flow()};
  result.forward.outputs = std::move(outputs);

  Tensors roots;
  Tensors grads;
  for (size_t i = 0; i < flow.outputs.size(); ++i) {
    result.differentiable.push_back(sinks[i].requires_grad());
    if (!sinks[i].requires_grad() || (incoming != nullptr && !(*incoming)[i])) continue;
    roots.push_back(sinks[i]);
    grads.push_back(recorder->add_input("gradient", array_of(sinks[i])));
  }
  if (roots.empty()) return result;

  std::vector<NamedValue> gradients;
  const Tensors found = run_backward(roots, grads, &symbols, {});
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) continue;
    result.reached.push_back(i);
    gradients.push_back({"gradient", recorder->id_of(found[i])});
  }
  split_backward(recorder->flow(), std::move(gradients), result);
  result.assumptions = std::move(recorder->assumptions());
  result.assumptions.finish();
  for (const ValueId id : result.saved) result.forward.outputs.push_back({"saved", id});
  return result;
}

std::vector<bool> values_that_decide_sizes(const Dataflow& flow) {
  std::vector<bool> decides(flow.values.size());
  for (const Guard& guard : flow.guards) decides[guard.value] = true;
  for (auto node = flow.nodes.rbegin(); node != flow.nodes.rend(); ++node) {
    for (const DimSource& dim : node->dims) decides[dim.value] = true;
    if (node->op->traits().reads_only_sizes || node->op->traits().gives_size_from_data) continue;
    if (std::none_of(node->outputs.begin(), node->outputs.end(), [&](ValueId id) { return decides[id]; })) continue;
    for (const ValueId id : node->inputs) decides[id] = true;
  }
  return decides;
}

std::vector<bool> sources_that_decide_sizes(const Dataflow& flow) {
  const std::vector<bool> decides = values_that_decide_sizes(flow);
  std::vector<bool> result;
  for (const ValueId id : flow.sources()) result.push_back(decides[id]);
  return result;
}

}  // namespace brim::detail
