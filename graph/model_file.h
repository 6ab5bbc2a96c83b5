#pragma once

#include <string>
#include <vector>

#include "brim/graph/dataflow.h"

namespace brim::detail {

/// A parameter or a buffer. A tied cell has one entry for each of its names.
struct StateEntry {
  std::string name;
  Tensor cell;
  bool is_parameter = false;
};

/// What a .brim file holds.
struct ModelFile {
  Dataflow flow;
  /// In the module's order. The graph may leave some of these unused, and may use other cells too.
  std::vector<StateEntry> state;
};

/// Atomic, as `save_tensors` is. Refuses an operator that is not registered.
void write_model(const std::string& path, const ModelFile& model);

/// The model on the CPU, with cells that require no gradient. Every fault in the file is a FileError.
/// Of `flow.values`, only those of the sources and constants are filled in.
ModelFile read_model(const std::string& path);

}  // namespace brim::detail
