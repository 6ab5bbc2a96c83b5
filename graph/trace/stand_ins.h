#pragma once

#include "brim/framework/state/assumptions.h"
#include "brim/graph/runtime/runner.h"

namespace brim::detail {

/// For each argument, the position of the first that is the same cell, or the same value on the tape.
std::vector<size_t> first_positions(const Tensors& arguments);

/// What a traced function is given in place of the arguments that have an identity.
///
/// A cell is state by position: the graph knows a stand-in, and each call binds its own cell.
class StandIns {
 public:
  explicit StandIns(const Tensors& arguments);

  /// Turns the graph's inputs into the function's.
  void substitute(Tensors& inputs);
  std::vector<const Cell*> cells() const;

  /// The cells of a call. Refuses arguments that are related in a way that the graph cannot see.
  CellMap bind(const Tensors& arguments, const Dataflow& flow, const Assumptions& assumptions) const;

 private:
  void check_gradient_paths(const Tensors& arguments, const Dataflow& flow, const Assumptions& assumptions) const;

  std::vector<size_t> first_;
  Tensors cells_;                                 // by argument; undefined for a plain value or a repeat
  std::vector<std::shared_ptr<History>> leaves_;  // by argument: where the trace's tape ends
};

}  // namespace brim::detail
