#pragma once

#include "brim/framework/util/lru_cache.h"
#include "brim/graph/runtime/runner.h"
#include "brim/graph/trace/specialize.h"

namespace brim::detail {

/// The gradient graph for one set of outputs that receive a gradient.
struct BackwardGraph {
  Runner runner;
  std::vector<size_t> saved;  // positions among what the forward plan saves
  std::vector<size_t> reached;
};

/// All that a Runner caches for one signature.
struct Compiled {
  static constexpr size_t max_backward_graphs = 8;

  std::string refusal;  // set if a guard failed, so that asking again is quick
  std::shared_ptr<const Plan> plan;
  std::vector<bool> needs_grad;
  Assumptions assumptions;

  /// Fills in the rest.
  void prepare_backward(const Dataflow& flow, Specialization special, bool is_exact);

  bool exact = false;
  std::vector<bool> differentiable;
  std::vector<int> returned_sources;
  std::vector<ValueId> saved;
  mutable LruCache<BackwardGraph> backward_graphs{max_backward_graphs};
};

/// Makes a whole call one node on the tape. It takes what the plan has saved from the end of `results`.
void put_on_tape(std::shared_ptr<const Dataflow> flow, const std::shared_ptr<const Compiled>& compiled,
                 const Tensors& sources, Tensors& results);

}  // namespace brim::detail
