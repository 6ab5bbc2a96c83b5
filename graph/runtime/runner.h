#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "brim/graph/dataflow.h"

namespace brim::detail {

class Plan;

/// Pairs of a cell of the graph and the cell that takes its place in one call.
using CellMap = std::unordered_map<const Cell*, Cell*>;

/// Runs one graph, through a bounded cache that holds a Plan for each signature. Thread-safe.
class Runner {
 public:
  /// `stand_ins` are the graph's cells that each call replaces with its own.
  explicit Runner(Dataflow flow, bool exact = false, const std::vector<const Cell*>& stand_ins = {});
  ~Runner();

  const Dataflow& flow() const;

  /// Checks the inputs' number, ranks and dtypes, reads the graph's cells, runs, writes the cells, and returns the
  /// outputs. The call is one node on the tape, and one step to other threads. Under a trace, the nodes are replayed
  /// into that trace.
  Tensors call(const Tensors& inputs, const CellMap& cells = {}) const;
  /// The same if `condition` is true of the cells as the call finds them.
  std::optional<Tensors> call_if(const std::function<bool()>& condition, const Tensors& inputs,
                                 const CellMap& cells) const;

  /// The same with no cells: from sources to sinks.
  Tensors apply(const Tensors& sources) const { return run(sources, nullptr); }

  /// The plan that `call` uses for these inputs.
  std::shared_ptr<const Plan> plan_for(const Tensors& inputs) const;

 private:
  struct State;

  explicit Runner(State* state);

  /// `cells` is given if the caller will write the sinks to the graph's cells, whose old values may then go.
  Tensors run(const Tensors& sources, const CellMap* cells) const;

  std::shared_ptr<State> state_;
};

}  // namespace brim::detail
