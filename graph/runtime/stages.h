#pragma once

#include "brim/graph/dataflow.h"

namespace brim::detail {

/// A plan knows every size. So a graph that takes sizes from data runs in stages, each of which ends with such a size.
struct Stage {
  /// It reads its own cells. The last has the outputs and the writes of the whole graph.
  Dataflow flow;
  // What its sources and outputs are called in the whole graph.
  std::vector<ValueId> sources;
  std::vector<ValueId> outputs;
  /// Those of its sources that no later stage reads.
  std::vector<ValueId> last_uses;
};

/// Empty for a graph that needs no stages.
std::vector<Stage> split_into_stages(const Dataflow& flow);

}  // namespace brim::detail
