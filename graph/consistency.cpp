#include "brim/graph/consistency.h"

#include "brim/autograd/tape.h"
#include "brim/framework/check.h"
#include "brim/graph/hybrid_cache.h"
#include "brim/graph/runner.h"
#include "brim/graph/trace.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

/// As a share of the largest magnitude in the eager tensor.
double tolerance(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? 4e-3 : 3e-2;
  return real_dtype(dtype) == float32 ? 1e-4 : 1e-10;
}

double largest_finite(const Tensor& x) {
  const auto untaped = no_grad();
  return x.defined() && x.numel() > 0 ? max(where(isfinite(x), abs(x), 0)).item<double>() : 0;
}

/// Empty if the two agree. The tolerance is a share of at least `least_scale`.
std::string difference(const Tensor& eager, const Tensor& graph, double least_scale) {
  if (!eager.defined() || !graph.defined()) return eager.defined() == graph.defined() ? "" : "only one mode has it";
  if (eager.dtype() != graph.dtype() || eager.sizes() != graph.sizes()) {
    return text("it is {} eagerly and {} in the graph", array_of(eager), array_of(graph));
  }
  if (array_equal(eager, graph, true)) return "";
  const auto untaped = no_grad();
  const Tensor expected = eager.astype(is_complex(eager.dtype()) ? complex128 : float64);
  const double scale = std::max(least_scale, largest_finite(expected));
  if (is_inexact(eager.dtype()) && allclose(graph, expected, 0, tolerance(eager.dtype()) * scale, true)) return "";
  return text("they differ by {:.3g}, among values of up to {:.3g}", max(abs(graph - expected)).item<double>(), scale);
}

/// The outputs, followed by the gradients of the inputs and of the cells that `flow` reads.
Tensors with_gradients(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow) {
  Tensors targets = inputs;
  for (const CellValue& read : flow.reads) targets.push_back(read.cell->read());
  Tensors results = function(inputs);
  Tensors roots;
  Tensors seeds;
  for (Tensor& output : results) {
    output = output.value();
    if (const Edge edge = edge_of(output); !edge.node || edge.node->is_released()) continue;
    roots.push_back(output);
    // Unequal weights, since ones would hide a gradient that lands in the wrong place.
    seeds.push_back(
        reshape(cos(arange(output.numel(), float64, output.device())), output.shape()).astype(output.dtype()));
  }
  const Tensors gradients = run_backward(roots, seeds, &targets, {});
  results.insert(results.end(), gradients.begin(), gradients.end());
  return results;
}

/// `with_gradients`, followed by the new value of each cell that `flow` writes. Restores those cells.
Tensors observe(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow) {
  Tensors before;
  for (const CellValue& write : flow.writes) before.push_back(write.cell->load());
  const auto restore = [&] {
    for (size_t i = 0; i < before.size(); ++i) flow.writes[i].cell->store(before[i]);
  };
  try {
    Tensors results = with_gradients(function, inputs, flow);
    for (const CellValue& write : flow.writes) results.push_back(write.cell->load());
    restore();
    return results;
  } catch (...) {
    restore();
    throw;
  }
}

/// Plans the graph up to each node in turn, and throws for the first whose result is not the eager one.
void blame_node(Dataflow flow, Tensors sources, size_t forward_nodes, double gradient_scale) {
  const auto untaped = no_grad();
  for (const CellValue& read : flow.reads) sources.push_back(read.cell->load());
  const Tensors expected = replay_all(flow, sources);
  flow.writes.clear();
  for (size_t i = 0; i < flow.nodes.size(); ++i) {
    const Node& node = flow.nodes[i];
    flow.outputs.clear();
    for (const ValueId id : node.outputs) flow.outputs.push_back({"probe", id});
    const Tensors found = Runner(flow).apply(sources);
    for (size_t k = 0; k < found.size(); ++k) {
      const std::string how = difference(expected[node.outputs[k]], found[k], i < forward_nodes ? 0 : gradient_scale);
      check(how.empty(), "check_consistency: the modes first differ at node {} ({}), in {}: {}", i, node.op->name(),
            i < forward_nodes ? "a value" : "a gradient", how);
    }
  }
}

/// Which of the results of `observe` are gradients.
std::vector<bool> find_gradients(const Dataflow& flow) {
  std::vector<bool> is_gradient(flow.outputs.size());
  is_gradient.resize(is_gradient.size() + flow.inputs.size() + flow.reads.size(), true);
  for (const CellValue& write : flow.writes) {
    is_gradient.push_back(std::ranges::any_of(
        flow.reads, [&](const CellValue& read) { return read.cell->leaf() && read.cell->gradient() == write.cell; }));
  }
  return is_gradient;
}

std::string describe_result(size_t index, const Dataflow& flow) {
  if (index < flow.outputs.size()) {
    for (size_t i = 0; i < flow.nodes.size(); ++i) {
      const std::vector<ValueId>& ids = flow.nodes[i].outputs;
      if (std::find(ids.begin(), ids.end(), flow.outputs[index].value) == ids.end()) continue;
      return text("output {}, from node {} ({})", index, i, flow.nodes[i].op->name());
    }
    return text("output {}", index);
  }
  index -= flow.outputs.size();
  if (index < flow.inputs.size()) return text("the gradient of input {}", index);
  return index < flow.inputs.size() + flow.reads.size() ? "the gradient of a parameter" : "the new value of a cell";
}

}  // namespace

void check_flat_consistency(const TensorFunction& function, const Tensors& inputs) {
  Tensors leaves;
  for (const Tensor& input : inputs) {
    // A leaf of its own, so that an input given twice has two gradients in both modes.
    leaves.push_back(input.requires_grad() ? Parameter(input).value() : input.value());
  }
  const Runner runner(trace(function, leaves));
  const Dataflow& flow = runner.flow();

  const Tensors found = observe([&](const Tensors& given) { return runner.call(given); }, leaves, flow);
  const EagerScope eager;
  const Tensors expected = observe(function, leaves, flow);
  check(found.size() == expected.size(), "check_consistency: the modes return different numbers of tensors");
  // Of a gradient whose terms cancel, such as that of a bias before a norm, nothing is left but their rounding.
  const std::vector<bool> is_gradient = find_gradients(flow);
  double gradient_scale = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (is_gradient[i]) gradient_scale = std::max(gradient_scale, largest_finite(expected[i]) / 10);
  }
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string how = difference(expected[i], found[i], is_gradient[i] ? gradient_scale : 0);
    if (how.empty()) continue;
    const auto joint = [&](const Tensors& given) {
      Tensors results = with_gradients(function, given, flow);
      std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
      return results;
    };
    blame_node(trace(joint, leaves), leaves, flow.nodes.size(), gradient_scale);
    fail(
        "check_consistency: the modes differ in {}: {}. Every node agrees, so the function depends on something that a "
        "trace cannot see; keep what changes in a Buffer or a Setting",
        describe_result(i, flow), how);
  }
}

}  // namespace brim::detail
