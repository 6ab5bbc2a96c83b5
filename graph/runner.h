#pragma once

#include <memory>

#include "brim/graph/dataflow.h"

namespace brim::detail {

class Plan;

/// Pairs of a cell of the graph and the cell that takes its place in one call.
using CellMap = std::vector<std::pair<const Cell*, Cell*>>;

/// Runs one graph, through a bounded cache that holds a Plan for each signature. Thread-safe.
class Runner {
 public:
  /// `stand_ins` are the graph's cells that each call replaces with its own.
  explicit Runner(Dataflow flow, bool exact = false, std::vector<const Cell*> stand_ins = {});
  ~Runner();

  const Dataflow& flow() const;

  /// Checks the inputs' number, ranks and dtypes, reads the graph's cells, runs, writes the cells, and returns the
  /// outputs. The call is one node on the tape. Under a trace, the nodes are replayed into that trace.
  Tensors call(const Tensors& inputs, const CellMap& cells = {}) const;

  /// From sources to sinks. A caller that will write the sinks gives the cell that each source was read from.
  Tensors apply(const Tensors& sources, std::span<const Cell* const> cells = {}) const;

  /// The plan that `call` uses for these inputs.
  std::shared_ptr<const Plan> plan_for(const Tensors& inputs) const;

 private:
  struct State;
  class CallNode;

  std::shared_ptr<State> state_;
};

}  // namespace brim::detail
