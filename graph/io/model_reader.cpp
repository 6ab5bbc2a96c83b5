#include <set>
#include <unordered_map>

#include "brim/framework/invoke.h"
#include "brim/graph/io/attribute_json.h"
#include "brim/graph/io/describe.h"
#include "brim/graph/io/model_file.h"
#include "brim/ops/random.h"

namespace brim::detail {
namespace {

bool flag_field(const Json& object, const char* key) {
  if (!object.contains(key)) return false;
  check(object[key].is_boolean(), "field '{}' must be true or false", key);
  return object[key].get<bool>();
}

/// Calls `read` on each entry of a list, and adds the entry's place to any error.
void for_each_entry(const Json& graph, const char* key, const std::function<void(const Json&)>& read) {
  const Json& list = list_field(graph, key);
  for (size_t i = 0; i < list.size(); ++i) {
    try {
      check(list[i].is_object(), "it must be an object");
      read(list[i]);
    } catch (const Error& error) {
      fail("{}[{}]: {}", key, i, error.what());
    }
  }
}

void check_version(const Json& graph) {
  const int64_t version = to_integer(field(graph, "format_version"), "format_version");
  check(version <= model_format_version, "has format_version {}, and this Brim reads up to {}; use a newer Brim",
        version, model_format_version);
  check(version >= 1, "has format_version {}, and the first is 1", version);
}

/// Of the graph and its bodies.
void survey_nodes(const Json& graph, int depth, size_t& count, std::set<std::string>& unknown) {
  constexpr size_t max_listed = 20;
  count += list_field(graph, "nodes").size();
  check(count <= max_model_nodes, "its graph of {} nodes is past the limit of {}", count, max_model_nodes);
  check(depth <= max_body_depth, "its loops and branches are nested past the limit of {}", max_body_depth);
  for_each_entry(graph, "nodes", [&](const Json& node) {
    const std::string& name = string_field(node, "op");
    if (!is_registered(name) && unknown.size() < max_listed) unknown.insert(text("'{:.80}'", name));
    if (!node.contains("attributes")) return;
    for (const Json& attribute : node["attributes"]) {
      if (attribute.contains("nodes")) survey_nodes(attribute, depth + 1, count, unknown);
    }
  });
}

void check_operators(const Json& graph) {
  size_t count = 0;
  std::set<std::string> unknown;
  survey_nodes(graph, 0, count, unknown);
  check(unknown.empty(),
        "uses operators that this program does not have: {}; if a plug-in has them, give it to load_plugin or --plugin "
        "first",
        comma_separated(unknown));
}

class ModelReader {
 public:
  explicit ModelReader(const TensorDict& tensors) : tensors_(tensors) {}

  /// A body has no cells.
  ModelFile read(const Json& graph, bool is_body = false) {
    // In this order every value is defined before it is used.
    const std::array lists{
        std::pair{"cells", &ModelReader::add_cell},         std::pair{"state", &ModelReader::add_state},
        std::pair{"inputs", &ModelReader::add_input},       std::pair{"reads", &ModelReader::add_read},
        std::pair{"constants", &ModelReader::add_constant}, std::pair{"nodes", &ModelReader::add_node},
        std::pair{"guards", &ModelReader::add_guard},       std::pair{"outputs", &ModelReader::add_output},
        std::pair{"writes", &ModelReader::add_write}};
    const std::set<std::string_view> of_cells{"cells", "state", "reads", "writes"};
    for (const auto& [key, add] : lists) {
      if (!is_body || !of_cells.contains(key)) for_each_entry(graph, key, std::bind_front(add, this));
    }
    flow_.values.resize(inferred_.size());
    return {std::move(flow_), std::move(state_)};
  }

 private:
  struct FileCell {
    std::shared_ptr<Cell> cell;
    Tensor handle;  // undefined for an empty cell
    bool may_be_emptied = true;
  };

  ValueId define(int64_t id, const Array& array) {
    const auto value = static_cast<ValueId>(inferred_.size());
    check(std::in_range<ValueId>(id) && id >= 0, "{} is not the id of a value", id);
    check(ids_.emplace(id, value).second, "value {} is defined twice", id);
    inferred_.push_back(array);
    return value;
  }

  ValueId define_source(const Json& entry, DType dtype, const Ints& sizes) {
    flow_.values.push_back(dense_array("shape", dtype, Device(), sizes));
    return define(to_integer(field(entry, "value"), "value"), flow_.values.back());
  }

  ValueId use(int64_t id) const {
    const auto found = ids_.find(id);
    check(found != ids_.end(), "value {} is used before it is defined", id);
    return found->second;
  }

  ValueId use_size(int64_t id) const {
    const Array& array = inferred_[use(id)];
    check(array.dtype == int64 && array.rank() == 0, "value {} is {}, and a size must be int64 ()", id, array);
    return use(id);
  }

  const Tensor& tensor_of(const Json& entry) const {
    const std::string& name = string_field(entry, "tensor");
    const auto found = tensors_.find(name);
    check(found != tensors_.end(), "the file has no tensor '{:.200}'", name);
    return found->second;
  }

  FileCell& cell_of(const Json& entry) {
    const int64_t index = to_integer(field(entry, "cell"), "cell");
    check(index >= 0 && index < std::ssize(cells_), "there is no cell {}; the file has {}", index, cells_.size());
    return cells_[index];
  }

  void add_cell(const Json& entry) {
    if (flag_field(entry, "generator")) {
      cells_.push_back({random_state().impl().cell, random_state(), false});
    } else if (entry.contains("tensor")) {
      const Tensor handle = make_cell(tensor_of(entry));
      cells_.push_back({handle.impl().cell, handle});
    } else {
      cells_.push_back({std::make_shared<Cell>(Tensor(), false)});
    }
  }

  void add_state(const Json& entry) {
    const std::string& name = string_field(entry, "name");
    check(state_names_.insert(name).second, "the name '{:.200}' is taken", name);
    FileCell& cell = cell_of(entry);
    check(cell.handle.defined() && !cell.handle.is_same(random_state()), "its cell has no tensor");
    const bool is_parameter = flag_field(entry, "parameter");
    cell.may_be_emptied = false;
    state_.push_back({name, cell.handle, is_parameter});
  }

  void add_input(const Json& entry) {
    Ints sizes;
    for (const Json& size : list_field(entry, "shape")) {
      check(sizes.size() < max_rank, "its shape has more than {} axes", max_rank);
      sizes.push_back(size.is_null() ? any_size : to_integer(size, "shape"));
    }
    const DType dtype = parse_dtype(string_field(entry, "dtype"));
    flow_.inputs.push_back({string_field(entry, "name"), define_source(entry, dtype, sizes)});
  }

  void add_read(const Json& entry) {
    const FileCell& cell = cell_of(entry);
    check(cell.handle.defined(), "its cell has no tensor");
    flow_.reads.push_back({cell.cell, define_source(entry, cell.handle.dtype(), cell.handle.sizes())});
  }

  void add_constant(const Json& entry) {
    const Tensor& tensor = tensor_of(entry);
    flow_.constants.push_back({tensor, define_source(entry, tensor.dtype(), tensor.sizes())});
  }

  void add_node(const Json& entry) {
    const auto read_body = [&](const Json& body) {
      return std::make_shared<const Dataflow>(ModelReader(tensors_).read(body, true).flow);
    };
    Node node = node_from_attributes(string_field(entry, "op"), entry.value("attributes", Json::object()), read_body);
    if (entry.contains("origin")) {
      node.origin = std::make_shared<const std::string>(escape_controls(string_field(entry, "origin")));
    }
    node.no_grad = flag_field(entry, "no_grad");
    for (const Attribute& attribute : node.op->read_attributes()) {
      if (Device* const* device = std::get_if<Device*>(&attribute.member)) **device = Device();
    }
    for (DimSource& dim : node.dims) dim.value = use_size(dim.value);
    Arrays::List inputs;
    for (const int64_t id : integers_field(entry, "inputs")) {
      node.inputs.push_back(use(id));
      inputs.push_back(&inferred_[node.inputs.back()]);
    }
    // Only inference knows how many outputs there are. It also refuses a node that could never run.
    const Outputs outputs = infer_checked(*node.op, inputs);
    const Ints ids = integers_field(entry, "outputs");
    check(ids.size() == outputs.size(), "{} has {} outputs, and {} are listed", node.op->name(), outputs.size(),
          ids.size());
    for (size_t i = 0; i < ids.size(); ++i) node.outputs.push_back(define(ids[i], outputs[i]));
    flow_.nodes.push_back(std::move(node));
  }

  void add_guard(const Json& entry) {
    flow_.guards.push_back(
        {use_size(to_integer(field(entry, "value"), "value")), to_integer(field(entry, "expected"), "expected")});
  }

  void add_output(const Json& entry) {
    flow_.outputs.push_back({string_field(entry, "name"), use(to_integer(field(entry, "value"), "value"))});
  }

  void add_write(const Json& entry) {
    const FileCell& cell = cell_of(entry);
    if (field(entry, "value").is_null()) {
      check(cell.may_be_emptied, "a parameter, a buffer or the generator cannot be emptied");
      return flow_.writes.push_back({cell.cell, no_value});
    }
    const ValueId value = use(to_integer(entry["value"], "value"));
    if (cell.handle.defined()) {
      const Array& held = array_of(cell.handle);
      check(inferred_[value].dtype == held.dtype && sizes_agree(inferred_[value].sizes, held.sizes),
            "it writes {} to a cell of {}", inferred_[value], held);
    }
    flow_.writes.push_back({cell.cell, value});
  }

  const TensorDict& tensors_;
  Dataflow flow_;
  std::vector<StateEntry> state_;
  std::set<std::string> state_names_;
  std::vector<FileCell> cells_;
  std::unordered_map<int64_t, ValueId> ids_;  // in the graph, by the id in the file
  std::vector<Array> inferred_;               // with `any_size` wherever a computed size decides
};

}  // namespace

ModelFile parse_model(const std::string& path, const Safetensors& content) {
  try {
    const auto source = content.metadata.find(graph_metadata_key);
    check(source != content.metadata.end(), "holds tensors and no graph; read it with load_tensors");
    check(source->second.size() <= largest_graph_text, "its graph of {} bytes is past the limit of {}",
          source->second.size(), largest_graph_text);
    const Json graph = parse_json(source->second);
    check_version(graph);
    check_operators(graph);
    return ModelReader(content.tensors).read(graph);
  } catch (const Error& error) {
    fail<FileError>("{}: {}", path, error.what());
  }
}

ModelFile read_model(const std::string& path) { return parse_model(path, read_safetensors(path)); }

}  // namespace brim::detail
