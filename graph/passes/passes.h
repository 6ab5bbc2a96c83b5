#pragma once

#include "brim/graph/dataflow.h"

namespace brim::detail {

// A pass keeps every value's id, and knows operators only through `Op`.

/// Drops the nodes and constants that no sink or guard depends on. Returns which values are still used.
std::vector<bool> remove_dead_code(Dataflow& flow);

/// Computes once what several nodes compute alike. It changes the order in which gradients would add up, so it runs
/// only on the graph of a plan, which is differentiated already.
void merge_common_subexpressions(Dataflow& flow);

}  // namespace brim::detail
