#include "brim/autograd/tape.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control/record.h"
#include "brim/graph/trace/hybrid_cache.h"
#include "brim/graph/transforms.h"
#include "brim/ops/autocast.h"

namespace brim::detail {
namespace {

/// One eager call, with all that is needed to make it again.
struct Repeatable {
  TensorFunction function;
  Tensors inputs;
  std::optional<DType> precision = autocast_dtype();
  CellValues::Map cells = {};

  Tensors run(CellValues::Use use) {
    const GradMode taped(true);
    const Autocast mode(precision);
    const EagerScope eager;  // a graph would reach the cells themselves
    const CellValues scope(cells, use);
    return values_of(function(inputs));
  }
};

/// Stands for the tape of a call, which was dropped. Its inputs are all that the call read from the tape before it.
class Recomputation final : public TapeNode {
 public:
  Recomputation(std::vector<Edge> edges, int output_count, Repeatable call)
      : TapeNode(std::move(edges), output_count), call_(std::move(call)) {}

  Tensors backward(const Tensors& grads, const std::vector<bool>& needed) override {
    require_kept("recompute");
    const uint64_t first = next_sequence();
    const Tensors outputs = Repeatable(call_).run(CellValues::Use::repeat);
    const auto is_same = [](const Edge& a, const Edge& b) { return a.node == b.node && a.output == b.output; };
    check(
        outputs.size() == grads.size() && std::ranges::equal(edges_into(outputs, first), inputs(), is_same),
        "recompute: in the backward pass its function used other tensors than at first; pass it what changes, such as "
        "a loop's variable, as an argument");
    Tensors targets;
    for (size_t i = 0; i < needed.size(); ++i)
      targets.push_back(with_history(placeholder(), needed[i] ? inputs()[i].node : nullptr, inputs()[i].output));
    return run_backward(outputs, grads, &targets, {.create_graph = is_grad_enabled(), .first = first});
  }

  void release() override {
    TapeNode::release();
    call_ = {};
  }

 private:
  Repeatable call_;
};

}  // namespace

Tensors recompute_flat(const TensorFunction& function, const Tensors& inputs) {
  const auto symbolic = std::ranges::find_if(inputs, is_symbolic);
  const TracerScope scope(symbolic == inputs.end() ? Tensor() : *symbolic);
  if (!is_grad_enabled()) return function(inputs);
  if (current_tracer() != nullptr) {
    Tensors results;
    return record_cond(
        scalar_tensor(true, bool_), [&] { return results = values_of(function(inputs)); }, [&] { return results; },
        true);
  }

  Repeatable call{function, inputs};
  const uint64_t first = next_sequence();
  Tensors outputs = call.run(CellValues::Use::note);
  std::vector<Edge> edges = edges_into(outputs, first);
  if (edges.empty()) return outputs;
  const auto node =
      std::make_shared<Recomputation>(std::move(edges), static_cast<int>(outputs.size()), std::move(call));
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i].requires_grad()) outputs[i] = with_history(outputs[i], node, i);
  }
  return outputs;
}

}  // namespace brim::detail
