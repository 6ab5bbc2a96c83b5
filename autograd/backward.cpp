#include <set>
#include <unordered_map>

#include "brim/autograd/autograd.h"
#include "brim/autograd/tape.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"

namespace brim {
namespace detail {
namespace {

struct Pending {
  Tensors grads;
  bool is_target = false;
  bool leads_to_target = false;

  bool is_needed() const { return is_target || leads_to_target; }
};

using PendingMap = std::unordered_map<const TapeNode*, Pending>;

/// The nodes behind `outputs`, oldest first.
std::vector<TapeNode*> reachable_nodes(const Tensors& outputs, uint64_t oldest, PendingMap& pending) {
  std::vector<TapeNode*> nodes;
  const auto visit = [&](const Edge& edge) {
    if (edge.node && edge.node->sequence() >= oldest && pending.try_emplace(edge.node.get()).second) {
      nodes.push_back(edge.node.get());
    }
  };
  for (const Tensor& output : outputs) visit(edge_of(output));
  for (size_t i = 0; i < nodes.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows
    for (const Edge& edge : nodes[i]->inputs()) visit(edge);
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const TapeNode* a, const TapeNode* b) { return a->sequence() < b->sequence(); });
  return nodes;
}

Pending* find_needed(PendingMap& pending, const Edge& edge) {
  const auto found = pending.find(edge.node.get());
  return found != pending.end() && found->second.is_needed() ? &found->second : nullptr;
}

void send(PendingMap& pending, const Edge& edge, const Tensor& grad) {
  Pending* entry = find_needed(pending, edge);
  if (entry == nullptr || !grad.defined()) return;
  entry->grads.resize(edge.node->output_count());
  Tensor& total = entry->grads[edge.output];
  total = total.defined() ? total + grad : grad;
}

/// True if the node has added its gradient into what has come for its input so far.
bool adds_to_total(PendingMap& pending, TapeNode& node, const Tensors& grads) {
  if (node.inputs().size() != 1) return false;
  const Edge& edge = node.inputs()[0];
  Tensors& totals = pending[edge.node.get()].grads;
  return !totals.empty() && totals[edge.output].defined() && node.add_gradient(grads, totals[edge.output]);
}

/// The gradient that an output starts with.
Tensor seed(std::string_view caller, const Tensor& output, const Tensor& given) {
  check(output.requires_grad(),
        "{}: the tensor does not require a gradient: nothing it was computed from does, or it was made under no_grad",
        caller);
  const Array& array = array_of(output);
  if (!given.defined()) {
    check(sizes_agree(element_count(caller, array.sizes), 1),
          "{}: an output of shape {} needs a gradient to start from; sum it, or pass one", caller, array.sizes);
    check<TypeError>(!is_complex(array.dtype), "{}: a {} output needs a gradient to start from", caller, array.dtype);
    return ones(Ints(array.sizes.size(), 1), array.dtype, array.device);
  }
  check(sizes_agree(array_of(given).sizes, array.sizes), "{}: the gradient has shape {} and the output has shape {}",
        caller, array_of(given).sizes, array.sizes);
  return given.astype(array.dtype);
}

}  // namespace

std::vector<TapeNode*> nodes_behind(const Tensor& value, uint64_t oldest) {
  PendingMap pending;
  return reachable_nodes({value}, oldest, pending);
}

std::vector<Edge> edges_into(const Tensors& values, uint64_t first) {
  std::set<std::pair<const TapeNode*, int>> seen;
  std::vector<Edge> edges;
  const auto visit = [&](const Edge& edge) {
    if (edge.node && edge.node->sequence() < first && seen.emplace(edge.node.get(), edge.output).second)
      edges.push_back(edge);
  };
  for (const Tensor& value : values) visit(edge_of(value));
  PendingMap pending;
  for (const TapeNode* node : reachable_nodes(values, first, pending)) std::ranges::for_each(node->inputs(), visit);
  return edges;
}

Tensors run_backward(const Tensors& outputs, const Tensors& grads, const Tensors* inputs, BackwardOptions options) {
  const GradMode mode(options.create_graph);
  depend_on_hooks();
  uint64_t oldest = inputs != nullptr ? UINT64_MAX : 0;  // nothing older than every input can lead to one
  std::vector<std::pair<size_t, Edge>> targets;          // each with the position of its input
  for (size_t i = 0; inputs != nullptr && i < inputs->size(); ++i) {
    const Edge edge = edge_of((*inputs)[i]);
    if (!edge.node) continue;
    for (Edge& place : options.first ? std::vector{edge} : edge.node->places_of(edge.output)) {
      oldest = std::min(oldest, place.node->sequence());
      targets.emplace_back(i, std::move(place));
    }
  }
  PendingMap pending;
  const std::vector<TapeNode*> nodes = reachable_nodes(outputs, options.first.value_or(oldest), pending);
  for (const auto& [position, target] : targets) pending[target.node.get()].is_target = true;
  for (const TapeNode* node : nodes) {
    Pending& entry = pending[node];
    if (inputs == nullptr) entry.is_target = node->inputs().empty();
    for (const Edge& edge : node->inputs()) entry.leads_to_target |= find_needed(pending, edge) != nullptr;
  }

  for (size_t i = 0; i < outputs.size(); ++i) send(pending, edge_of(outputs[i]), grads[i]);
  std::vector<bool> needed;
  for (auto position = nodes.rbegin(); position != nodes.rend(); ++position) {
    TapeNode& node = **position;
    Pending& entry = pending[&node];
    if (entry.grads.empty()) continue;
    if (node.has_hooks()) entry.grads = through_hooks(node, std::move(entry.grads), inputs == nullptr || options.first);
    const Tensors grads_here = std::move(entry.grads);
    entry.grads = entry.is_target ? node.with_inner_gradients(grads_here) : Tensors();
    if (!entry.leads_to_target) continue;
    needed.clear();
    for (const Edge& edge : node.inputs()) needed.push_back(find_needed(pending, edge) != nullptr);
    const Tensors results = adds_to_total(pending, node, grads_here) ? Tensors() : node.backward(grads_here, needed);
    if (!options.retain_graph && !options.create_graph) node.release();
    for (size_t i = 0; i < results.size(); ++i) send(pending, node.inputs()[i], results[i]);
  }

  // Leaves come last, so that an error above changes no gradient.
  for (TapeNode* node : nodes) {
    if (inputs == nullptr && !pending[node].grads.empty()) node->accumulate(pending[node].grads[0]);
  }
  Tensors results(inputs != nullptr ? inputs->size() : 0);
  for (const auto& [position, target] : targets) {
    const Tensors& found = pending[target.node.get()].grads;
    if (found.empty() || !found[target.output].defined()) continue;
    results[position] = results[position].defined() ? results[position] + found[target.output] : found[target.output];
  }
  return results;
}

}  // namespace detail

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs, bool create_graph,
             bool retain_graph) {
  check(!outputs.empty(), "grad: there are no outputs");
  check(grad_outputs.empty() || grad_outputs.size() == outputs.size(), "grad: there are {} outputs and {} grad_outputs",
        outputs.size(), grad_outputs.size());
  const detail::TracerScope scope(outputs[0]);
  const Tensors roots = detail::values_of(outputs);
  const Tensors targets = detail::values_of(inputs);
  for (size_t i = 0; i < targets.size(); ++i) {
    check(targets[i].requires_grad(), "grad: input {} does not require a gradient; call requires_grad_ before using it",
          i);
    if (detail::Tracer* tracer = detail::current_tracer()) {
      tracer->assumptions().gradient_targets.emplace_back(targets[i].impl().history);
    }
  }
  Tensors seeds;
  for (size_t i = 0; i < roots.size(); ++i) {
    seeds.push_back(detail::seed("grad", roots[i], grad_outputs.empty() ? Tensor() : grad_outputs[i]));
  }
  Tensors results = detail::run_backward(roots, seeds, &targets, {create_graph, retain_graph});
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined()) results[i] = zeros_like(targets[i]);
    // A constant gradient can be differentiated too, and gives zeros.
    if (create_graph && !results[i].requires_grad()) {
      const GradMode taped(true);
      results[i] = where(full({}, true, bool_), results[i], targets[i]);
    }
  }
  return results;
}

void Tensor::backward(const Tensor& grad, bool retain_graph) const {
  const detail::TracerScope scope(*this);
  const Tensor root = value();
  detail::run_backward({root}, {detail::seed("backward", root, grad)}, nullptr, {.retain_graph = retain_graph});
}

}  // namespace brim
