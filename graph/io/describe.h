#pragma once

#include <string>
#include <vector>

#include "brim/graph/io/model_file.h"

namespace brim::detail {

// Both show each value's dtype and shape for the example, or only those of the sources if the example cannot run.
// `state` gives the cells their names.

/// One line for each source, node, guard and sink.
std::string describe(const Dataflow& flow, const std::vector<StateEntry>& state = {});

/// The graph in Graphviz's language.
std::string to_dot(const Dataflow& flow, const std::vector<StateEntry>& state = {});

// The same for a plan's graph, whose values have their true shapes, and for one of its nodes.
std::string describe_planned(const Dataflow& flow);
std::string planned_to_dot(const Dataflow& flow, std::string_view label);
std::string describe(const Dataflow& flow, const Node& node);

/// `name` with its control characters spelt out, because a name from a file must not steer the terminal.
std::string escape_controls(std::string_view name);

}  // namespace brim::detail
