#include "brim/graph/trace/trace.h"

#include "brim/autograd/tape.h"
#include "brim/framework/util/check.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/trace/recorder.h"

namespace brim::detail {
namespace {

/// Stands for whatever an argument was computed from, which the graph cannot reach.
class ArgumentLeaf final : public Leaf {
 public:
  void accumulate(const Tensor& /*grad*/) override {
    fail(
        "backward: inside a graph it cannot pass an argument that was computed outside; detach that argument, use "
        "grad, or call backward on the result");
  }
};

std::string default_name(std::string_view stem, size_t index, size_t count) {
  return count == 1 ? std::string(stem) : text("{}{}", stem, index);
}

/// Returns the outputs.
std::vector<NamedValue> record(const TensorFunction& function, const Tensors& examples, Recorder& recorder) {
  Tensors inputs;
  for (const Tensor& example : examples) {
    const Tensor value = example.value();
    check(!is_symbolic(value), "a traced tensor cannot be the example for another trace");
    Tensor input = recorder.add_input(default_name("input", inputs.size(), examples.size()), array_of(value), value);
    inputs.push_back(
        with_history(std::move(input), value.requires_grad() ? std::make_shared<ArgumentLeaf>() : nullptr));
  }

  std::vector<NamedValue> outputs;
  const TracerScope scope(&recorder);
  const Tensors results = function(inputs);
  for (const Tensor& result : results) {
    Tensor value = result.value();
    // A loss whose tape the function has already used up needs no backward plan.
    if (const Edge edge = edge_of(value); edge.node && edge.node->is_released()) value = value.detach();
    outputs.push_back({default_name("output", outputs.size(), results.size()), recorder.id_of(value)});
  }
  return outputs;
}

}  // namespace

Dataflow trace(const TensorFunction& function, const Tensors& examples, Assumptions* assumptions,
               std::optional<Caller> caller) {
  auto recorder = std::make_shared<Recorder>(Recorder::Mode::general);
  if (caller) recorder->assumptions().watch_handles(*caller);
  std::vector<NamedValue> outputs;
  try {
    outputs = record(function, examples, *recorder);
    check(!caller || recorder.use_count() == 1,
          "hybridize: the function stores a tensor or a size that it has computed where it outlives the call, which a "
          "graph cannot repeat; return it, or assign it to a Buffer");
  } catch (...) {
    recorder->close();
    recorder->assumptions().finish(true);
    throw;
  }
  recorder->close();

  Dataflow flow = recorder->flow();
  flow.outputs = std::move(outputs);
  const std::vector<bool> used = remove_dead_code(flow);
  std::erase_if(flow.reads, [&](const CellValue& read) { return !used[read.value]; });
  Assumptions found = std::exchange(recorder->assumptions(), {});
  recorder = nullptr;  // its own handles are among the locals
  found.finish();
  if (assumptions != nullptr) *assumptions = std::move(found);
  return flow;
}

}  // namespace brim::detail
