#pragma once

#include <optional>

#include "brim/framework/state/assumptions.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// A general graph for one signature: every size is a number, and gradients are nodes.
struct Specialization {
  /// From the sources to the sinks, followed by `saved`.
  Dataflow forward;
  /// For each output, whether it depends on a source that needs a gradient.
  std::vector<bool> differentiable;
  /// The values of the forward graph that the backward graph reads.
  std::vector<ValueId> saved;
  /// From `saved`, followed by the incoming gradients, to the gradients of the sources `reached`.
  Dataflow backward;
  std::vector<size_t> reached;
  /// What the gradients of custom functions have read.
  Assumptions assumptions;
};

/// Replays `flow` on the layouts of `sources`, and differentiates it for those marked in `needs_grad`.
/// `incoming` marks the outputs whose gradients will arrive: by default all. The forward graph does not depend on it.
Specialization specialize(const Dataflow& flow, const Tensors& sources, const std::vector<bool>& needs_grad,
                          const std::vector<bool>* incoming = nullptr);

/// For each value, or each source, whether a plan computes sizes from its data.
std::vector<bool> values_that_decide_sizes(const Dataflow& flow);
std::vector<bool> sources_that_decide_sizes(const Dataflow& flow);

}  // namespace brim::detail
