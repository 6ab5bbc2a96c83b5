#pragma once

#include "brim/onnx/graph.h"
#include "brim/onnx/import.h"
#include "brim/onnx/model_bytes.h"

namespace brim::detail::onnx {

/// A later version of an operator may mean something else, so it is refused until this number is raised.
inline constexpr int64_t newest_opset = 29;

/// Inlines the model's functions. Throws a ValueError, or an UnsupportedError that lists all that Brim lacks.
/// `source` gets the parts that it can be read from again.
Model read_graphs(const ModelBytes& bytes, const std::string& path, Source& source);

}  // namespace brim::detail::onnx
