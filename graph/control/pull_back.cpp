#include "brim/graph/control/pull_back.h"

#include "brim/autograd/tape.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/trace/recorder.h"
#include "brim/ops/creation.h"

namespace brim::detail {
namespace {

bool passes_gradient(const Node& node) { return !node.no_grad && node.op->is_differentiable(); }

void spread(std::vector<bool>& marked, const std::vector<ValueId>& from, const std::vector<ValueId>& to) {
  if (std::ranges::none_of(from, [&](ValueId id) { return marked[id]; })) return;
  for (const ValueId id : to) marked[id] = true;
}

/// From the marked ends of one side to those of the other, until no more carries are marked. Updates `from`.
std::vector<bool> reach(const Dataflow& body, std::vector<bool>& from, size_t carries, bool is_forward) {
  const std::vector<NamedValue>& starts = is_forward ? body.inputs : body.outputs;
  for (;;) {
    std::vector<bool> marked(body.values.size());
    for (size_t i = 0; i < from.size(); ++i) marked[starts[i].value] = marked[starts[i].value] || from[i];
    for (size_t i = 0; i < body.nodes.size(); ++i) {
      const Node& node = body.nodes[is_forward ? i : body.nodes.size() - 1 - i];
      if (passes_gradient(node))
        spread(marked, is_forward ? node.inputs : node.outputs, is_forward ? node.outputs : node.inputs);
    }
    std::vector<bool> reached;
    for (const NamedValue& end : is_forward ? body.outputs : body.inputs) reached.push_back(marked[end.value]);
    const std::vector<bool> before = from;
    for (size_t i = 0; i < carries; ++i) from[i] = from[i] || reached[i];
    if (from == before) return reached;
  }
}

}  // namespace

Activity::Activity(const Dataflow& body, std::vector<bool> wanted, std::vector<bool> arriving, size_t carries)
    : outputs(reach(body, wanted, carries, true)) {
  inputs = reach(body, arriving, carries, false);
  inputs.resize(wanted.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = wanted[i] && (i < carries ? arriving[i] : inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = i < carries ? inputs[i] : outputs[i] && arriving[i];
}

std::vector<bool> outputs_reached(const Dataflow& body, std::vector<bool> inputs, size_t carries) {
  return reach(body, inputs, carries, true);
}

Array form_of(const Tensor& tensor, bool is_row) {
  const Array& array = array_of(tensor);
  return dense_array("body", array.dtype, array.device,
                     Ints(array.sizes.begin() + (is_row ? 1 : 0), array.sizes.end()));
}

Dataflow trace_closed(const std::vector<Array>& forms, const Shape& sizes, const TensorFunction& function) {
  const auto recorder = std::make_shared<Recorder>(Recorder::Mode::general, current_tracer());
  const TracerScope scope(recorder.get());
  Tensors inputs;
  for (const Array& form : forms) inputs.push_back(recorder->add_varying_input(form));
  for (const Dim& size : sizes) inputs.push_back(recorder->add_size_input(size.hint()));
  std::vector<NamedValue> outputs;
  for (const Tensor& result : function(inputs)) outputs.push_back({"output", recorder->id_of(result)});
  Dataflow flow = recorder->flow();
  check(flow.reads.empty() && flow.writes.empty() && recorder->captures().empty(),
        "the gradient of a custom function in a loop or a branch cannot use a Parameter, a Buffer or a tensor from "
        "outside, or draw random numbers; pass the tensor to the function as an input");
  flow.outputs = std::move(outputs);
  remove_dead_code(flow);
  return flow;
}

Tensors pull_back(const Dataflow& body, Tensors inputs, const std::vector<bool>& wanted, const Tensors& grads,
                  const VisitValue& visit) {
  const bool create_graph = is_grad_enabled();
  const GradMode taped(true);
  Tensors targets;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) targets.push_back(inputs[i] = with_history(inputs[i], std::make_shared<Leaf>()));
  }
  ReplayOptions options{.skips_unknown_guards = true};
  if (visit) options.visit = [&](ValueId id, Tensor& value) { visit(id, value, targets); };
  Tensors found = run_backward(replay(body, inputs, options), grads, &targets, {create_graph});
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) found[i] = zeros_like(targets[i]);
  }
  return found;
}

}  // namespace brim::detail
