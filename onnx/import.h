#pragma once

#include <set>

#include "brim/nn/support/loaded_model.h"

namespace brim::detail::onnx {

/// What a model can be read from again: its file without the initializers, and those as they were.
struct Source {
  std::string skeleton;
  nn::Named<Tensor> initializers;
  /// Those that held its weights.
  std::set<std::string> data_files;
};

struct ImportOptions {
  /// Where the model is, for its external data and for messages. It may be empty.
  std::string path;
  /// A part of a weight's name that this refuses gains a `_`. The flag is true for a first part.
  std::function<bool(const std::string&, bool)> is_reserved = {};
  /// Those that a skeleton lacks.
  nn::Named<Tensor> initializers = {};
};

/// By its name, or by its first bytes.
bool is_onnx(std::string_view name, std::string_view start);
bool is_onnx_file(const std::string& path);

/// The module runs eagerly, is in the mode that it was exported in, and its parameters require gradients.
nn::LoadedModule import_bytes(std::string_view bytes, const ImportOptions& options);
nn::LoadedModule import_file(const ImportOptions& options);

/// Of a module that one of those gave.
const Source& source_of(const nn::LoadedModule& module);

using ExampleShapes = std::map<std::string, Ints>;
/// Traces such a module with 2 for a free first axis and 64 for any other, unless a shape is given. It refuses a size
/// that was only guessed, if the graph can serve no other.
ModelFile trace_with_examples(const nn::LoadedModule& module, const ExampleShapes& shapes = {});

}  // namespace brim::detail::onnx
