#include "brim/graph/control/record.h"

#include "brim/autograd/tape.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/control/body.h"
#include "brim/graph/control/pull_back.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/trace/recorder.h"
#include "brim/graph/trace/specialize.h"
#include "brim/ops/reduce.h"

namespace brim::detail {
namespace {

using CellList = std::vector<std::shared_ptr<Cell>>;

/// On the tape, stands for all that a step's input came from: the earlier steps, which one step's graph cannot reach.
class EarlierSteps final : public TapeNode {
 public:
  explicit EarlierSteps(std::vector<Edge> edges) : TapeNode(std::move(edges), 1) {}

  Tensors backward(const Tensors& /*grads*/, const std::vector<bool>& /*needed*/) override {
    fail(
        "in a graph, a gradient that is taken within a loop cannot pass the loop's carry or xs; detach that tensor, or "
        "take the gradient after the loop");
  }
};

/// A function's graph, with the tensor from outside that each of its inputs stands for.
struct Body {
  Dataflow flow;
  Tensors inputs;
  size_t first_capture = 0;
  Shape sizes;
  CellList written;  // their carries follow the function's own
};

/// Records one or more functions as a graph within the present one.
class BodyRecorder {
 public:
  BodyRecorder() : recorder_(std::make_shared<Recorder>(Recorder::Mode::general, current_tracer())) {}
  ~BodyRecorder() { recorder_->close(); }
  BodyRecorder(const BodyRecorder&) = delete;
  BodyRecorder& operator=(const BodyRecorder&) = delete;

  Recorder* operator->() const { return recorder_.get(); }
  TracerScope scope() const { return TracerScope(recorder_.get()); }

  std::vector<NamedValue> ids_of(const Tensors& results) const {
    std::vector<NamedValue> ids;
    for (const Tensor& result : results) ids.push_back({"output", recorder_->id_of(result.value())});
    return ids;
  }

  CellList written() const {
    CellList cells;
    for (const CellValue& write : recorder_->flow().writes) cells.push_back(write.cell);
    return cells;
  }

  /// Outside its scope. `body` has its own inputs and all outputs, and gets the rest.
  void finish(Body& body, const CellList& carried) const {
    const Dataflow& recorded = recorder_->flow();
    Dataflow& flow = body.flow;
    flow = {recorded.values, flow.inputs, {}, recorded.constants, recorded.nodes, recorded.guards, flow.outputs};
    body.first_capture = flow.inputs.size();
    std::vector<Recorder::Capture> captures = recorder_->captures();
    for (const CellValue& read : recorded.reads) {
      if (std::ranges::count(carried, read.cell) == 0) captures.push_back({read.cell->read(), read.value});
    }
    hoist_transposes(flow, captures);
    const std::vector<bool> used = remove_dead_code(flow);
    std::erase_if(captures, [&](const Recorder::Capture& capture) { return !used[capture.value]; });

    const std::vector<bool> decides = values_that_decide_sizes(flow);
    std::ranges::stable_partition(captures, [&](const Recorder::Capture& capture) { return !decides[capture.value]; });
    for (const auto& [tensor, value] : captures) {
      flow.inputs.push_back({decides[value] ? "size" : "capture", value});
      decides[value] ? body.sizes.push_back(Dim(tensor)) : body.inputs.push_back(tensor);
    }
  }

 private:
  /// A layer's weight then meets its product as a capture, which the gradient of a scan looks for.
  static void hoist_transposes(Dataflow& flow, std::vector<Recorder::Capture>& captures) {
    std::erase_if(flow.nodes, [&](const Node& node) {
      if (node.op->name() != "transpose") return false;
      const auto source = std::ranges::find(captures, node.inputs[0], &Recorder::Capture::value);
      if (source == captures.end()) return false;
      const GradMode mode(!node.no_grad);
      const OriginScope origin(node.origin);
      captures.push_back({invoke(*node.op, Tensors{source->tensor})[0], node.outputs[0]});
      return true;
    });
  }

  std::shared_ptr<Recorder> recorder_;
};

/// `origins` has what each of the step's inputs may come from on the tape.
Body record_step(std::string_view op, const TensorFunction& step, const Tensors& carries, const Tensors& xs,
                 const std::vector<std::vector<Edge>>& origins) {
  const BodyRecorder recorder;
  Body body{.inputs = carries};
  body.inputs.insert(body.inputs.end(), xs.begin(), xs.end());
  CellList cells;
  Tensors next_values;
  {
    const TracerScope scope = recorder.scope();
    Tensors inputs;
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      const Tensor input = recorder->add_varying_input(form_of(body.inputs[i], i >= carries.size()));
      body.flow.inputs.push_back({i < carries.size() ? "carry" : "x", recorder->id_of(input)});
      inputs.push_back(origins[i].empty() ? input : with_history(input, std::make_shared<EarlierSteps>(origins[i])));
    }
    body.flow.outputs = recorder.ids_of(step(inputs));
    cells = recorder.written();
    for (const auto& cell : cells) next_values.push_back(cell->read());
  }
  for (size_t i = 0; i < cells.size(); ++i) {
    const Tensor first = recorder->read_initial(cells[i]);
    check(first.defined() == next_values[i].defined(),
          "{}: in a graph, a step cannot fill or empty a cell, as backward and zero_grad do with a gradient; call "
          "zero_grad before the loop and at the end of each step",
          op);
    if (!first.defined()) continue;
    const size_t position = carries.size() + body.written.size();
    body.inputs.insert(body.inputs.begin() + position, cells[i]->read());
    body.flow.inputs.insert(body.flow.inputs.begin() + position, {"carry", recorder->id_of(first)});
    body.flow.outputs.insert(body.flow.outputs.begin() + position, {"output", recorder->id_of(next_values[i])});
    body.written.push_back(cells[i]);
  }
  recorder.finish(body, body.written);
  return body;
}

bool is_same_graph(const Dataflow& a, const Dataflow& b) {
  const auto is_same_constant = [](const Constant& x, const Constant& y) {
    const TracerScope untraced(nullptr);
    return x.value == y.value &&
           (array_of(x.tensor).data == array_of(y.tensor).data || array_equal(x.tensor, y.tensor, true));
  };
  const auto is_same_node = [](const Node& x, const Node& y) {
    if (x.inputs != y.inputs || x.outputs != y.outputs || x.op->name() != y.op->name()) return false;
    if (!x.op->traits().holds_graphs) return attributes_text(*x.op) == attributes_text(*y.op);
    return std::ranges::equal(bodies_of(*x.op), bodies_of(*y.op),
                              [](const Subgraph* p, const Subgraph* q) { return is_same_graph(**p, **q); });
  };
  return std::ranges::equal(a.constants, b.constants, is_same_constant) &&
         std::ranges::equal(a.nodes, b.nodes, is_same_node) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &NamedValue::value, &NamedValue::value);
}

/// The graph stands for every step, so the function is traced again to see that it does the same each time.
Body record_steady_step(std::string_view op, const TensorFunction& step, const Tensors& carries, const Tensors& xs) {
  std::vector<std::vector<Edge>> origins;
  for (const Tensors* list : {&carries, &xs}) {
    for (const Tensor& input : *list)
      origins.push_back(input.requires_grad() ? std::vector{edge_of(input)} : std::vector<Edge>());
  }
  Body body = record_step(op, step, carries, xs, origins);

  // After the first step, a carry may come from anything that the body reads.
  std::vector<Edge> all;
  std::vector<bool> on_tape;
  for (const Tensor& input : body.inputs) {
    on_tape.push_back(input.requires_grad());
    if (on_tape.back()) all.push_back(edge_of(input));
  }
  const std::vector<bool> reached = outputs_reached(body.flow, on_tape, carries.size());
  for (size_t i = 0; i < carries.size(); ++i) {
    if (reached[i] && is_inexact(carries[i].dtype())) origins[i] = all;
  }
  // A tensor's place on the tape may change the graph by itself, hence the second try.
  for (int attempt = 0; attempt < 2; ++attempt) {
    Body again = record_step(op, step, carries, xs, origins);
    const auto is_same_input = [](const Tensor& x, const Tensor& y) { return array_of(x).sizes == array_of(y).sizes; };
    if (is_same_graph(body.flow, again.flow) && std::ranges::equal(body.inputs, again.inputs, is_same_input))
      return again;
    body = std::move(again);
  }
  fail(
      "{}: its function does something else each time that it is called, and a graph holds one step for all; keep "
      "what changes in the carry, or in a Buffer",
      op);
}

/// Writes the cells' new values, which start at `first`, and returns the other results.
Tensors without_cells(Tensors results, size_t first, const CellList& cells) {
  for (size_t i = 0; i < cells.size(); ++i) cells[i]->write(results[first + i]);
  results.erase(results.begin() + first, results.begin() + first + cells.size());
  return results;
}

}  // namespace

Tensors record_loop(std::string_view op, const TensorFunction& step, const Tensors& carries, const Tensors& xs,
                    bool reverse) {
  Body body = record_steady_step(op, step, carries, xs);
  if (body.flow.outputs.empty()) return {};
  const auto count = static_cast<int64_t>(carries.size() + body.written.size());
  const auto flow = std::make_shared<const Dataflow>(std::move(body.flow));
  const Tensors results =
      xs.empty()
          ? call_all(While{{body.sizes}, flow, count}, body.inputs)
          : invoke_with_residuals(DefinedOp(Scan{{body.sizes}, flow, count, std::ssize(xs), reverse}), body.inputs);
  return without_cells(results, carries.size(), body.written);
}

// Both branches go into one recorder, so that they have the same inputs.
Tensors record_cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
                    const std::function<Tensors()>& if_false, bool inlined) {
  const BodyRecorder recorder;
  Body body{.inputs = {predicate}};
  std::vector<NamedValue> first;
  std::vector<NamedValue> second;
  size_t first_guards = 0;
  size_t result_count = 0;
  CellList emptied;
  {
    const TracerScope scope = recorder.scope();
    first = recorder.ids_of(if_true());
    first_guards = recorder->flow().guards.size();
    Tensors first_values;
    for (const auto& cell : recorder.written()) {
      first_values.push_back(cell->read());
      cell->write(recorder->read_initial(cell));
    }
    second = recorder.ids_of(if_false());
    result_count = first.size();
    const CellList cells = recorder.written();
    for (size_t i = 0; i < cells.size(); ++i) {
      const Tensors values{i < first_values.size() ? first_values[i] : recorder->read_initial(cells[i]),
                           cells[i]->read()};
      check(values[0].defined() == values[1].defined(),
            "cond: in a graph, one branch alone cannot fill or empty a cell, as backward and zero_grad do with a "
            "gradient");
      (values[0].defined() ? body.written : emptied).push_back(cells[i]);
      if (!values[0].defined()) continue;
      first.push_back({"output", recorder->id_of(values[0])});
      second.push_back({"output", recorder->id_of(values[1])});
    }
  }
  for (const auto& cell : emptied) cell->write({});
  if (first.empty()) return {};
  body.flow.outputs = first;
  body.flow.outputs.insert(body.flow.outputs.end(), second.begin(), second.end());
  recorder.finish(body, {});

  const auto branch = [&](std::vector<NamedValue> outputs, bool is_first) {
    Dataflow flow = body.flow;
    flow.outputs = std::move(outputs);
    const auto boundary = flow.guards.begin() + first_guards;
    is_first ? flow.guards.erase(boundary, flow.guards.end()) : flow.guards.erase(flow.guards.begin(), boundary);
    remove_dead_code(flow);
    return std::make_shared<const Dataflow>(std::move(flow));
  };
  return without_cells(call_all(Cond{{body.sizes}, branch(first, true), branch(second, false), inlined}, body.inputs),
                       result_count, body.written);
}

}  // namespace brim::detail
