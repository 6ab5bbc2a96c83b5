#include <set>

#include "brim/framework/io/json.h"
#include "brim/graph/io/describe.h"
#include "commands.h"

namespace brim::cli {
namespace {

std::string describe_state(const std::vector<detail::StateEntry>& state) {
  std::string lines;
  std::set<const detail::Cell*> counted;
  int64_t parameters = 0;
  for (const auto& [name, cell, is_parameter] : state) {
    const bool is_tied = !counted.insert(cell.impl().cell.get()).second;
    if (is_parameter && !is_tied) parameters += detail::array_of(cell).count();
    lines += text("{} {}: {}{}\n", is_parameter ? "parameter" : "buffer", detail::escape_controls(name),
                  detail::array_of(cell), is_tied ? ", tied" : "");
  }
  return text("{}{} numbers in parameters\n", lines, parameters);
}

/// Of an ONNX model, what `convert` would write.
detail::Safetensors content_of(const InspectOptions& options) {
  if (!detail::onnx::is_onnx_file(options.model)) {
    check(options.shapes.empty(), "--shape is for an ONNX model; a .brim file has its example's");
    return detail::read_safetensors(options.model);
  }
  const nn::LoadedModule model = load(options.model);
  return detail::model_content(detail::onnx::trace_with_examples(model, parse_shapes(options.shapes, model)));
}

}  // namespace

std::string inspect(const InspectOptions& options) {
  const detail::Safetensors content = content_of(options);
  const detail::ModelFile model = detail::parse_model(options.model, content);
  if (options.json) {
    return detail::dump_json(detail::parse_json(content.metadata.at(detail::graph_metadata_key)), 2) + '\n';
  }
  if (options.dot) return detail::to_dot(model.flow, model.state);
  return describe_state(model.state) + '\n' + detail::describe(model.flow, model.state);
}

}  // namespace brim::cli
