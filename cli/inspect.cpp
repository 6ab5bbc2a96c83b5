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

}  // namespace

std::string inspect(const InspectOptions& options) {
  const detail::Safetensors content = detail::read_safetensors(options.model);
  const detail::ModelFile model = detail::parse_model(options.model, content);
  if (options.json) {
    return detail::dump_json(detail::parse_json(content.metadata.at(detail::graph_metadata_key)), 2) + '\n';
  }
  if (options.dot) return detail::to_dot(model.flow, model.state);
  return describe_state(model.state) + '\n' + detail::describe(model.flow, model.state);
}

}  // namespace brim::cli
