#include "brim/graph/runtime/call_node.h"

#include "brim/autograd/tape.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

std::string to_key(const std::vector<bool>& flags) { return {flags.begin(), flags.end()}; }

/// Null if `special` reads a value that the forward plan does not save.
std::shared_ptr<const BackwardGraph> backward_graph(Specialization special, const std::vector<ValueId>& saved,
                                                    bool exact) {
  std::vector<size_t> positions;
  for (const ValueId id : special.saved) {
    const auto found = std::lower_bound(saved.begin(), saved.end(), id);
    if (found == saved.end() || *found != id) return nullptr;
    positions.push_back(found - saved.begin());
  }
  return std::make_shared<BackwardGraph>(
      BackwardGraph{Runner(std::move(special.backward), exact), std::move(positions), std::move(special.reached)});
}

/// For each output, the source whose place on the tape it has, or -1: an argument, or a cell's old or new value.
std::vector<int> sources_of_outputs(const Dataflow& flow) {
  std::vector<int> positions(flow.values.size(), -1);
  int next = 0;
  for (const ValueId id : flow.sources()) positions[id] = next++;
  for (const Node& node : flow.nodes) {
    if (node.inputs.size() == 2 && passes_gradient_on(*node.op))
      positions[node.outputs[0]] = positions[node.inputs.back()];
  }
  std::vector<int> result;
  for (const NamedValue& output : flow.outputs) result.push_back(positions[output.value]);
  return result;
}

class CallNode final : public TapeNode {
 public:
  CallNode(std::shared_ptr<const Dataflow> flow, std::shared_ptr<const Compiled> compiled, const Tensors& sources,
           Tensors saved)
      : TapeNode(edges_of(sources), static_cast<int>(compiled->differentiable.size())),
        flow_(std::move(flow)),
        compiled_(std::move(compiled)),
        saved_(std::move(saved)) {
    for (const Tensor& source : sources) sources_.push_back(kept_value(source));
    for (Tensor& value : saved_) value = kept_value(value);
  }

  Tensors backward(const Tensors& grads, const std::vector<bool>& /*needed*/) override {
    require_kept("a hybridized call");
    if (is_grad_enabled()) return backward_eagerly(grads);
    std::vector<bool> incoming;
    for (const Tensor& grad : grads) incoming.push_back(grad.defined());
    const auto graph = compiled_->backward_graphs.get(to_key(incoming), [&] {
      return backward_graph(specialize(*flow_, sources_, compiled_->needs_grad, &incoming), compiled_->saved,
                            compiled_->exact);
    });
    if (!graph) return backward_eagerly(grads);

    Tensors arguments;
    for (const size_t position : graph->saved) arguments.push_back(saved_[position]);
    std::copy_if(grads.begin(), grads.end(), std::back_inserter(arguments),
                 [](const Tensor& g) { return g.defined(); });
    Tensors found = graph->runner.apply(arguments);
    Tensors results(sources_.size());
    for (size_t i = 0; i < found.size(); ++i) results[graph->reached[i]] = std::move(found[i]);
    return results;
  }

  Tensors with_inner_gradients(const Tensors& grads) override {
    if (std::ranges::count(compiled_->differentiable, true) < 2) return grads;
    require_kept("a hybridized call");
    const bool create_graph = is_grad_enabled();
    const Tensors outputs = replay_outputs(taped_sources(), create_graph);
    return run_backward(outputs, grads, &outputs, {create_graph});
  }

  std::vector<Edge> places_of(int output) override {
    if (const int source = compiled_->returned_sources[output]; source >= 0 && inputs()[source].node) {
      return inputs()[source].node->places_of(inputs()[source].output);
    }
    std::vector<Edge> edges = TapeNode::places_of(output);
    const std::lock_guard lock(mutex_);
    for (const Twin& twin : twins_) {
      if (twin.of == output) edges.push_back({twin.node.lock(), twin.output});
    }
    std::erase_if(edges, [](const Edge& edge) { return !edge.node; });
    return edges;
  }

  void release() override {
    TapeNode::release();
    sources_.clear();
    saved_.clear();
  }

 private:
  static std::vector<Edge> edges_of(const Tensors& sources) {
    std::vector<Edge> edges;
    edges.reserve(sources.size());
    for (const Tensor& source : sources) edges.push_back(edge_of(source));
    return edges;
  }

  Tensors taped_sources() const {
    const GradMode taped(true);
    Tensors sources;
    for (size_t i = 0; i < sources_.size(); ++i) {
      // Through a view of its own, so that a source given twice, or computed from another, is counted once.
      const Tensor source = with_history(sources_[i], inputs()[i].node, inputs()[i].output);
      sources.push_back(broadcast_to(source, source.shape()));
    }
    return sources;
  }

  /// Runs the graph again, operator by operator, which gives its outputs a tape of their own.
  Tensors replay_outputs(const Tensors& sources, bool are_twins) {
    const GradMode taped(true);
    Tensors outputs = replay(*flow_, sources);
    outputs.resize(output_count());
    const std::lock_guard lock(mutex_);
    std::erase_if(twins_, [](const Twin& twin) { return twin.node.expired(); });
    for (int i = 0; are_twins && i < output_count(); ++i) {
      const Edge edge = edge_of(outputs[i]);
      twins_.push_back({i, edge.node, edge.output});
    }
    return outputs;
  }

  Tensors backward_eagerly(const Tensors& grads) {
    const bool create_graph = is_grad_enabled();
    const Tensors sources = taped_sources();
    return run_backward(replay_outputs(sources, create_graph), grads, &sources, {create_graph});
  }

  struct Twin {
    int of;
    std::weak_ptr<TapeNode> node;
    int output;
  };

  Mutex mutex_;
  std::vector<Twin> twins_;
  std::shared_ptr<const Dataflow> flow_;
  std::shared_ptr<const Compiled> compiled_;
  Tensors sources_;
  Tensors saved_;
};

}  // namespace

void Compiled::prepare_backward(const Dataflow& flow, Specialization special, bool is_exact) {
  exact = is_exact;
  differentiable = special.differentiable;
  returned_sources = sources_of_outputs(flow);
  saved = special.saved;
  backward_graphs.get(to_key(differentiable), [&] { return backward_graph(std::move(special), saved, exact); });
}

void put_on_tape(std::shared_ptr<const Dataflow> flow, const std::shared_ptr<const Compiled>& compiled,
                 const Tensors& sources, Tensors& results) {
  const std::vector<bool>& differentiable = compiled->differentiable;
  std::shared_ptr<CallNode> node;
  if (std::ranges::count(differentiable, true) > 0) {
    const auto first_saved = results.end() - std::ssize(compiled->saved);
    node = std::make_shared<CallNode>(std::move(flow), compiled, sources, Tensors(first_saved, results.end()));
    results.erase(first_saved, results.end());
  }
  for (int i = 0; i < std::ssize(differentiable); ++i) {
    if (differentiable[i]) {
      results[i] = with_history(std::move(results[i]), node, i);
    } else if (const int source = compiled->returned_sources[i]; source >= 0) {
      const Edge edge = edge_of(sources[source]);
      results[i] = with_history(std::move(results[i]), edge.node, edge.output);
    }
  }
}

}  // namespace brim::detail
