#include <set>
#include <unordered_map>

#include "brim/framework/invoke.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/graph/io/attribute_json.h"
#include "brim/graph/io/model_file.h"
#include "brim/ops/random.h"

namespace brim::detail {
namespace {

class ModelWriter {
 public:
  explicit ModelWriter(const ModelFile& model) {
    for (const char* key : {"state", "cells", "reads", "writes"}) graph_[key] = Json::array();
    // The state comes first, so that generated names can avoid its names.
    for (const StateEntry& entry : model.state) add_state(entry);
    add_flow(model.flow);
    graph_["format_version"] = deepest_ > 0 ? 2 : 1;
    check<FileError>(deepest_ <= max_body_depth, "export: loops and branches are nested {} deep, and the limit is {}",
                     deepest_, max_body_depth);
  }

  size_t node_count() const { return node_count_; }
  Safetensors content() const { return {.tensors = tensors_, .metadata = {{graph_metadata_key, dump_json(graph_)}}}; }

 private:
  void add(const char* list, Json entry) { graph_[list].push_back(std::move(entry)); }

  void add_flow(const Dataflow& flow) {
    ids_.assign(flow.values.size(), no_value);
    node_count_ += flow.nodes.size();
    for (const char* key : {"inputs", "constants", "nodes", "guards", "outputs"}) graph_[key] = Json::array();
    for (const NamedValue& input : flow.inputs) add_input(input, flow.values[input.value]);
    for (const auto& [cell, value, drops_old_value] : flow.reads)
      add("reads", {{"cell", cell_index(*cell)}, {"value", define(value)}});
    for (const auto& [tensor, value] : flow.constants) {
      add("constants", {{"tensor", store(tensor, fresh_name("constant"))}, {"value", define(value)}});
    }
    for (const Node& node : flow.nodes) add_node(node);
    for (const auto& [value, expected] : flow.guards) add("guards", {{"value", ids_[value]}, {"expected", expected}});
    for (const auto& [name, value] : flow.outputs) add("outputs", {{"name", name}, {"value", ids_[value]}});
    for (const auto& [cell, value, drops_old_value] : flow.writes) {
      add("writes", {{"cell", cell_index(*cell)}, {"value", value == no_value ? Json() : Json(ids_[value])}});
    }
  }

  /// Its values have ids of their own.
  Json body_json(const Dataflow& body) {
    Json outer = std::exchange(graph_, Json::object());
    std::vector<ValueId> outer_ids = std::move(ids_);
    const ValueId outer_next = std::exchange(next_id_, 0);
    deepest_ = std::max(deepest_, ++depth_);
    add_flow(body);
    --depth_;
    next_id_ = outer_next;
    ids_ = std::move(outer_ids);
    return std::exchange(graph_, std::move(outer));
  }

  ValueId define(ValueId value) { return ids_[value] = next_id_++; }

  std::string fresh_name(std::string_view kind) {
    std::string name;
    do {
      name = text("brim.{}.{}", kind, next_name_++);
    } while (state_names_.contains(name));
    return name;
  }

  std::string store(const Tensor& value, std::string name) {
    tensors_[name] = value;
    return name;
  }

  /// Stores the cell when it is first met, under `name` if it has one.
  size_t cell_index(const Cell& cell, const std::string* name = nullptr) {
    const auto [known, is_new] = cell_indices_.emplace(&cell, cell_indices_.size());
    if (!is_new) return known->second;
    Json entry = Json::object();
    if (&cell == random_state().impl().cell.get()) {
      entry["generator"] = true;
    } else if (const Tensor value = cell.load(); value.defined()) {
      entry["tensor"] = store(value, name != nullptr ? *name : fresh_name("cell"));
    }
    add("cells", std::move(entry));
    return known->second;
  }

  void add_state(const StateEntry& entry) {
    check(entry.cell.defined() && entry.cell.is_cell(), "export: '{}' is not a parameter or a buffer", entry.name);
    check(state_names_.insert(entry.name).second, "export: two parameters or buffers are named '{}'", entry.name);
    add("state", {{"name", entry.name},
                  {"cell", cell_index(*entry.cell.impl().cell, &entry.name)},
                  {"parameter", entry.is_parameter}});
  }

  void add_input(const NamedValue& input, const Array& example) {
    Json shape = Json::array();
    for (const int64_t size : example.sizes) shape.push_back(size == any_size ? Json() : Json(size));
    add("inputs",
        {{"name", input.name}, {"value", define(input.value)}, {"dtype", to_string(example.dtype)}, {"shape", shape}});
  }

  void add_node(Node node) {
    const std::string name(node.op->name());
    check(is_registered(name), "export: operator '{}' is not registered, so no program could load the file", name);
    for (DimSource& dim : node.dims) dim.value = ids_[dim.value];
    for (ValueId& input : node.inputs) input = ids_[input];
    for (ValueId& output : node.outputs) output = define(output);
    Json entry{{"op", name},
               {"inputs", node.inputs},
               {"outputs", node.outputs},
               {"attributes", attributes_to_json(*node.op, node.dims, std::bind_front(&ModelWriter::body_json, this))}};
    if (node.origin) entry["origin"] = *node.origin;
    if (node.no_grad) entry["no_grad"] = true;
    add("nodes", std::move(entry));
  }

  Json graph_ = Json::object();
  int depth_ = 0;
  int deepest_ = 0;
  size_t node_count_ = 0;
  TensorDict tensors_;
  std::vector<ValueId> ids_;  // in the file, by the id in the graph
  ValueId next_id_ = 0;
  int next_name_ = 0;
  std::set<std::string> state_names_;
  std::unordered_map<const Cell*, size_t> cell_indices_;
};

}  // namespace

Safetensors model_content(const ModelFile& model) {
  const auto untaped = no_grad();
  return ModelWriter(model).content();
}

void write_model(const std::string& path, const ModelFile& model) {
  const auto require_few = [&](size_t nodes) {
    check<FileError>(nodes <= max_model_nodes, "{}: a graph of {} nodes is past the limit of {}", path, nodes,
                     max_model_nodes);
  };
  require_few(model.flow.nodes.size());
  const auto untaped = no_grad();
  const ModelWriter writer(model);
  require_few(writer.node_count());
  const Safetensors content = writer.content();
  const size_t graph_bytes = content.metadata.at(graph_metadata_key).size();
  check<FileError>(graph_bytes <= largest_graph_text, "{}: a graph of {} bytes is past the limit of {}", path,
                   graph_bytes, largest_graph_text);
  write_safetensors(path, content);
}

}  // namespace brim::detail
