#pragma once

#include <string>
#include <vector>

#include "brim/framework/io/tensor_files.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

// docs/file-format.md describes the format.
inline constexpr const char* graph_metadata_key = "brim.graph";
/// Version 2 adds the bodies of loops and branches. A file with none is written as version 1.
inline constexpr int64_t model_format_version = 2;
inline constexpr int max_body_depth = 8;
inline constexpr size_t max_model_nodes = 100'000;
inline constexpr size_t largest_graph_text = size_t{32} << 20U;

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

/// The file in memory. Refuses an operator that is not registered.
Safetensors model_content(const ModelFile& model);
/// Atomic, as `save_tensors` is.
void write_model(const std::string& path, const ModelFile& model);

/// The model on the CPU, with cells that require no gradient. Every fault in the file is a FileError.
/// Of `flow.values`, only those of the sources and constants are filled in.
ModelFile read_model(const std::string& path);
/// The same for a file that has been read already. `path` is for messages.
ModelFile parse_model(const std::string& path, const Safetensors& content);

}  // namespace brim::detail
