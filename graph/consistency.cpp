#include "brim/graph/consistency.h"

#include <map>

#include "brim/autograd/tape.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/util/check.h"
#include "brim/graph/runtime/runner.h"
#include "brim/graph/trace/hybrid_cache.h"
#include "brim/graph/trace/stand_ins.h"
#include "brim/graph/trace/trace.h"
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

/// Empty if the two agree. The tolerance is a share of at least `min_scale`.
std::string difference(const Tensor& eager, const Tensor& graph, double min_scale) {
  if (!eager.defined() || !graph.defined()) return eager.defined() == graph.defined() ? "" : "only one mode has it";
  if (eager.dtype() != graph.dtype() || eager.sizes() != graph.sizes()) {
    return text("it is {} eagerly and {} in the graph", array_of(eager), array_of(graph));
  }
  if (array_equal(eager, graph.to(eager.device()), true)) return "";
  const auto untaped = no_grad();
  const Tensor expected = eager.astype(is_complex(eager.dtype()) ? complex128 : float64);
  const double scale = std::max(min_scale, largest_finite(expected));
  if (is_inexact(eager.dtype()) &&
      allclose(graph.to(eager.device()), expected, 0, tolerance(eager.dtype()) * scale, true))
    return "";
  return text("they differ by {:.3g}, among values of up to {:.3g}",
              max(abs(graph.to(eager.device()) - expected)).item<double>(), scale);
}

/// The outputs, followed by the gradients of the inputs and of the cells that `flow` reads.
Tensors with_gradients(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow) {
  Tensors targets;
  for (const Tensor& input : inputs) targets.push_back(input.value());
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

/// What a call did.
struct Outcome {
  Tensors results;  // of `with_gradients`
  std::map<std::shared_ptr<Cell>, Tensor> cells;

  Tensor value_of(const std::shared_ptr<Cell>& cell) const {
    return cells.contains(cell) ? cells.at(cell) : cell->load();
  }
};

/// Restores the cells afterwards.
Outcome observe(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow) {
  const CellJournal journal;
  Outcome outcome{with_gradients(function, inputs, flow)};
  for (const auto& [cell, old_value] : journal.old_values()) outcome.cells[cell] = cell->load();
  return outcome;
}

Outcome observe_eagerly(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow) {
  const EagerScope eager;
  return observe(function, inputs, flow);
}

/// Plans the graph up to each node in turn, and throws for the first whose result is not the eager one.
void blame_node(Dataflow flow, Tensors sources, size_t forward_nodes, double gradient_scale) {
  const auto untaped = no_grad();
  for (Tensor& source : sources) source = source.value();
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

bool holds_gradient(const std::shared_ptr<Cell>& cell, const Dataflow& flow) {
  return std::ranges::any_of(flow.reads,
                             [&](const CellValue& read) { return read.cell->leaf() && read.cell->gradient() == cell; });
}

/// Of a gradient whose terms cancel, such as that of a bias before a norm, nothing is left but their rounding.
double gradient_scale(const Outcome& expected, const Dataflow& flow) {
  double largest = 0;
  for (size_t i = flow.outputs.size(); i < expected.results.size(); ++i) {
    largest = std::max(largest, largest_finite(expected.results[i]));
  }
  for (const auto& [cell, value] : expected.cells) {
    if (holds_gradient(cell, flow)) largest = std::max(largest, largest_finite(value));
  }
  return largest / 10;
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
  return "the gradient of a parameter";
}

/// Empty if the two agree.
std::string first_difference(const Outcome& expected, const Outcome& found, const Dataflow& flow) {
  if (found.results.size() != expected.results.size()) return "the number of tensors that they return";
  const double scale = gradient_scale(expected, flow);
  for (size_t i = 0; i < found.results.size(); ++i) {
    const std::string how = difference(expected.results[i], found.results[i], i < flow.outputs.size() ? 0 : scale);
    if (!how.empty()) return text("{}: {}", describe_result(i, flow), how);
  }
  for (const Outcome* side : {&expected, &found}) {
    for (const auto& [cell, value] : side->cells) {
      if (side == &found && expected.cells.contains(cell)) continue;
      const std::string how =
          difference(expected.value_of(cell), found.value_of(cell), holds_gradient(cell, flow) ? scale : 0);
      if (!how.empty()) return "the new value of a cell: " + how;
    }
  }
  return "";
}

void check_next_call(const TensorFunction& function, const Tensors& inputs, const Dataflow& flow,
                     const Outcome& expected) {
  const std::string how = first_difference(expected, observe(function, inputs, flow), flow);
  check(
      how.empty(),
      "check_consistency: {}, the next call differs from eager code in {}. Its trace is stale: something that a trace "
      "cannot see has changed, such as a plain number in C++; keep that in a Buffer or a Setting",
      is_grad_enabled() ? "with gradients" : "under no_grad", how);
}

}  // namespace

void check_flat_consistency(const TensorFunction& function, const Tensors& inputs) {
  const std::vector<size_t> first = first_positions(inputs);
  Tensors leaves;
  for (const Tensor& input : inputs) {
    // A leaf of its own, so that the caller's tape is left whole.
    const bool is_on_tape = !input.is_cell() && input.requires_grad();
    const size_t i = leaves.size();
    leaves.push_back(first[i] != i ? Tensor(leaves[first[i]]) : is_on_tape ? Parameter(input).value() : input);
  }
  const TensorFunction with_own_cells = [&](Tensors given) {
    for (size_t i = 0; i < given.size(); ++i) given[i] = leaves[i].is_cell() ? leaves[i] : given[first[i]];
    return function(given);
  };
  const Runner runner(trace(with_own_cells, leaves));
  const Dataflow& flow = runner.flow();

  const Outcome found = observe([&](const Tensors& given) { return runner.call(given); }, leaves, flow);
  const Outcome expected = observe_eagerly(function, leaves, flow);
  if (const std::string how = first_difference(expected, found, flow); !how.empty()) {
    const auto joint = [&](const Tensors& given) {
      Tensors results = with_gradients(with_own_cells, given, flow);
      std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
      return results;
    };
    blame_node(trace(joint, leaves), leaves, flow.nodes.size(), gradient_scale(expected, flow));
    fail(
        "check_consistency: the modes differ in {}. Every node agrees, so the function depends on something that a "
        "trace cannot see; keep what changes in a Buffer or a Setting",
        how);
  }
  check_next_call(function, leaves, flow, expected);

  // The other mode has traces of its own.
  const GradMode other_mode(!is_grad_enabled());
  std::optional<Outcome> other;
  try {
    other = observe_eagerly(function, leaves, flow);
  } catch (const std::exception&) {
    return;  // as a training step does under no_grad
  }
  check_next_call(function, leaves, flow, *other);
}

void check_same_outputs(const Tensors& expected, const Tensors& found, std::string_view sides) {
  check(expected.size() == found.size(), "check_consistency: {} return different numbers of tensors", sides);
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string how = difference(expected[i], found[i], 0);
    check(how.empty(), "check_consistency: {} differ in output {}: {}", sides, i, how);
  }
}

}  // namespace brim::detail
