#include "brim/onnx/reader.h"

#include <cstring>
#include <unordered_map>

#include "brim/framework/io/json.h"
#include "brim/onnx/converter.h"
#include "brim/onnx/tensor_reader.h"
#include "brim/onnx/weights.h"

namespace brim::detail::onnx {
namespace {

// The numbers of onnx.proto's fields.
struct InModel {
  enum : uint8_t { graph = 7, opset_import, functions = 25 };
};
struct InGraph {
  enum : uint8_t { node = 1, initializer = 5, input = 11, output, sparse_initializer = 15 };
};
struct InNode {
  enum : uint8_t { input = 1, output, name, op_type, attribute, domain = 7, overload };
};
struct InAttribute {
  enum : uint8_t { name = 1, f, i, s, t, g, floats, ints, strings, type = 20, reference };
};
struct InFunction {
  enum : uint8_t { name = 1, input = 4, output, node = 7, opset_import = 9, domain, defaults, overload = 13 };
};

constexpr size_t max_values = 1'000'000;
constexpr int max_nesting = 32;

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int64_t opset_of(const std::vector<Message>& imports, int64_t otherwise) {
  int64_t opset = 0;
  for (const Message& entry : imports) opset = is_standard(entry.string(1)) ? std::max(opset, entry.integer(2)) : opset;
  check<UnsupportedError>(opset <= newest_opset, "the model has opset {}, and Brim reads up to {}", opset,
                          newest_opset);
  return opset > 0 ? opset : otherwise;
}

std::string name_of(std::string_view bytes) {
  check(is_utf8(bytes), "a name in it is not UTF-8");
  return std::string(bytes);
}

std::vector<std::string_view> without_last_blanks(std::vector<std::string_view> names) {
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

/// The names of a graph, or of one call of a function.
struct Scope {
  const Scope* outer;
  int64_t opset;
  int depth;
  /// Of the function that it is in.
  std::shared_ptr<const std::map<std::string_view, Attribute>> arguments = {};
  std::unordered_map<std::string_view, Id> ids = {};

  Id find(std::string_view name) const {
    if (name.empty()) return no_id;
    const auto found = ids.find(name);
    if (found != ids.end()) return found->second;
    check(outer != nullptr, "the value '{}' is used before it is defined", name);
    return outer->find(name);
  }

  void define(std::string_view name, Id id) {
    check(name.empty() || ids.emplace(name, id).second, "the value '{}' is defined twice", name);
  }
};

class Reader {
 public:
  Reader(const ModelBytes& bytes, const std::string& path, Source& source)
      : proto_(bytes.proto()), tensors_(path, bytes), source_(source) {
    for (const Message& function : proto_.messages(InModel::functions))
      functions_[{function.string(InFunction::domain), function.string(InFunction::name),
                  function.string(InFunction::overload)}] = function;
  }

  Model read() {
    const Message graph = proto_.message(InModel::graph);
    check(graph.has(InGraph::output), "it holds no ONNX graph with outputs");
    // Before IR version 3, a model named no opset.
    Scope scope{nullptr, opset_of(proto_.messages(InModel::opset_import), 1), 0};
    for (const auto& [name, tensor] : source_.initializers) scope.define(name, add_value(name, tensor));
    const size_t given = model_.names.size();
    model_.graph = read_graph(graph, scope);
    if (!lacking_.empty()) fail<UnsupportedError>("the model needs what Brim lacks: {}", comma_separated(lacking_));
    for (size_t id = 0; id < given; ++id) model_.initializers.push_back(static_cast<Id>(id));
    if (given == 0) keep_source(graph);
    model_.is_table = declared_tables(proto_, graph, source_.initializers);
    return std::move(model_);
  }

 private:
  void keep_source(const Message& graph) {
    std::string rest;
    graph.for_each(
        [&](const Message::Field& field) { rest += field.number == InGraph::initializer ? "" : field.whole; });
    source_.skeleton.clear();
    proto_.for_each(
        [&](const Message::Field& field) { source_.skeleton += field.number == InModel::graph ? "" : field.whole; });
    source_.skeleton += field_header(InModel::graph, rest.size()) + rest;
    for (const Id id : model_.initializers) source_.initializers.emplace_back(model_.names[id], model_.constants[id]);
    source_.data_files = tensors_.data_files();
  }

  Id add_value(std::string_view name, Tensor constant = {}) {
    check(model_.names.size() < max_values, "it has over {} values", max_values);
    return model_.add_value(name_of(name), std::move(constant));
  }

  Id define(Scope& scope, std::string_view name, Tensor constant = {}) {
    const Id id = name.empty() ? no_id : add_value(name, std::move(constant));
    scope.define(name, id);
    return id;
  }

  DType dtype_of(int64_t element_type) {
    if (!find_dtype(element_type)) lacking_.insert(describe_type(element_type));
    return find_dtype(element_type).value_or(float32);
  }

  Tensor read_tensor(const Message& proto) {
    Tensor tensor = tensors_.read(proto);
    if (!tensor.defined()) lacking_.insert(describe_type(proto.integer(2)));
    if (tensor.defined() && !find_dtype(proto.integer(2))) widened_[&tensor.impl()] = {tensor, proto.integer(2)};
    return tensor;
  }

  /// Undeclared types are left to the run.
  void require_tensor(const Message& info, std::string_view role) {
    const Message type = info.message(2);
    for (const auto& [field, kind] : {std::pair{4, "sequence"}, {5, "map"}, {8, "sparse tensor"}, {9, "optional"}}) {
      if (type.has(field)) lacking_.insert(text("{} of {} type", role, kind));
    }
    if (type.message(1).integer(1) != 0) dtype_of(type.message(1).integer(1));
  }

  DeclaredInput read_input(const Message& info) {
    require_tensor(info, "inputs");
    const Message type = info.message(2).message(1);
    DeclaredInput input{name_of(info.string(1)), find_dtype(type.integer(1)).value_or(float32), {}};
    check(!input.name.empty() && (type.integer(1) != 0 || !lacking_.empty()), "the input '{}' has no name or no type",
          input.name);
    if (!type.has(2)) return input;
    input.shape.emplace();
    // Some exporters write a free size as -1.
    for (const Message& axis : type.message(2).messages(1))
      input.shape->push_back({axis.has(1) ? axis.integer(1) : -1, name_of(axis.string(2))});
    return input;
  }

  Graph read_graph(const Message& proto, Scope& scope) {
    const bool is_outermost = scope.depth == 0;
    if (proto.has(InGraph::sparse_initializer)) lacking_.insert("sparse tensors");
    for (const Message& tensor : proto.messages(InGraph::initializer)) {
      const Id id = define(scope, tensor.string(8), read_tensor(tensor));
      if (is_outermost && id != no_id) model_.initializers.push_back(id);
    }
    Graph graph;
    for (const Message& info : proto.messages(InGraph::input)) {
      const auto known = scope.ids.find(info.string(1));
      if (known != scope.ids.end() && std::ranges::count(graph.inputs, known->second) == 0) continue;  // an initializer
      if (is_outermost) model_.inputs.push_back(read_input(info));
      graph.inputs.push_back(define(scope, info.string(1)));
    }
    for (const Message& node : proto.messages(InGraph::node)) read_node(node, scope, graph);
    for (const Message& info : proto.messages(InGraph::output)) {
      check(!info.string(1).empty(), "an output has no name");
      graph.outputs.push_back(scope.find(info.string(1)));
      if (!is_outermost) continue;
      require_tensor(info, "outputs");
      model_.output_names.push_back(name_of(info.string(1)));
    }
    return graph;
  }

  std::optional<Attribute> read_attribute(const Message& proto, const Scope& scope) {
    if (const std::string_view reference = proto.string(InAttribute::reference); !reference.empty()) {
      if (!scope.arguments || !scope.arguments->contains(reference)) return {};
      const Attribute& given = scope.arguments->at(reference);
      if (given.body) lacking_.insert("graphs as a function's attributes");
      tensors_.spend(8 * (std::ssize(given.floats) + std::ssize(given.ints)));
      for (const std::string& word : given.strings) tensors_.spend(32 + std::ssize(word));
      return given;
    }
    Attribute attribute{.type = proto.integer(InAttribute::type)};
    const bool is_list = attribute.type > Attribute::graph;
    const std::string floats = proto.fixed(is_list ? InAttribute::floats : InAttribute::f);
    for (size_t at = 0; at + sizeof(float) <= floats.size(); at += sizeof(float))
      attribute.floats.push_back(Scalar::load(float32, &floats[at]).to<double>());
    for (const int64_t number : proto.integers(is_list ? InAttribute::ints : InAttribute::i))
      attribute.ints.push_back(number);
    for (const std::string_view word : proto.strings(is_list ? InAttribute::strings : InAttribute::s))
      attribute.strings.emplace_back(word);
    if (!is_list) {
      attribute.floats.resize(1);
      attribute.ints.resize(1);
      attribute.strings.resize(1);
    }
    if (attribute.type == Attribute::tensor) attribute.value = read_tensor(proto.message(InAttribute::t));
    if (attribute.type == Attribute::graph) {
      check(scope.depth < max_nesting, "its graphs and functions are nested over {} deep", max_nesting);
      Scope inner{&scope, scope.opset, scope.depth + 1, scope.arguments};
      attribute.body = std::make_shared<Graph>(read_graph(proto.message(InAttribute::g), inner));
    }
    if (is_among(proto.string(InAttribute::name), "to dtype output_datatype output_dtype") && !is_list) {
      if (attribute.type == Attribute::word)
        attribute = {.type = Attribute::integer, .ints = {element_type_named(attribute.strings[0])}};
      if (attribute.ints[0] != 0) dtype_of(attribute.ints[0]);
    }
    return attribute;
  }

  void inline_call(const Message& function, const Message& call, Scope& scope, Graph& graph) {
    check(scope.depth < max_nesting, "its graphs and functions are nested over {} deep", max_nesting);
    tensors_.spend(64 + std::ssize(function.bytes()));
    const auto arguments = std::make_shared<std::map<std::string_view, Attribute>>();
    for (const auto& given : {function.messages(InFunction::defaults), call.messages(InNode::attribute)}) {
      for (const Message& proto : given) {
        if (auto attribute = read_attribute(proto, scope))
          (*arguments)[proto.string(InAttribute::name)] = std::move(*attribute);
      }
    }
    Scope inner{nullptr, opset_of(function.messages(InFunction::opset_import), scope.opset), scope.depth + 1,
                arguments};
    const auto inputs = call.strings(InNode::input);
    for (size_t i = 0; const std::string_view formal : function.strings(InFunction::input))
      inner.define(formal, i < inputs.size() ? scope.find(inputs[i++]) : no_id);
    for (const Message& node : function.messages(InFunction::node)) read_node(node, inner, graph);
    const auto results = function.strings(InFunction::output);
    for (size_t i = 0; const std::string_view name : without_last_blanks(call.strings(InNode::output))) {
      const Id id = i < results.size() ? inner.find(results[i++]) : no_id;
      check(id != no_id || name.empty(), "the function {} does not give '{}'", call.string(InNode::op_type), name);
      scope.define(name, id);
    }
  }

  void read_node(const Message& proto, Scope& scope, Graph& graph) {
    const std::string_view domain = proto.string(InNode::domain);
    const std::string_view op = proto.string(InNode::op_type);
    const auto function = functions_.find({domain, op, proto.string(InNode::overload)});
    if (function != functions_.end()) return inline_call(function->second, proto, scope, graph);

    const auto outputs = without_last_blanks(proto.strings(InNode::output));
    const std::string_view name = proto.string(InNode::name);
    Node node{.op = name_of(is_standard(domain) ? std::string(op) : text("{}.{}", domain, op)),
              .name = name_of(name.empty() && !outputs.empty() ? outputs[0] : name),
              .opset = scope.opset};
    tensors_.spend(sizeof(Node));
    for (const std::string_view input : proto.strings(InNode::input)) node.inputs.push_back(scope.find(input));
    while (!node.inputs.empty() && node.inputs.back() == no_id) node.inputs.pop_back();
    for (const Message& given : proto.messages(InNode::attribute)) {
      const std::string key = name_of(given.string(InAttribute::name));
      tensors_.spend(sizeof(Attribute));
      auto attribute = read_attribute(given, scope);
      if (attribute && key != "consumed_inputs") node.attributes[key] = std::move(*attribute);
    }
    // Other operators would not keep to the range of a widened tensor.
    for (const Id id : node.inputs) {
      const auto found = id == no_id ? widened_.end() : widened_.find(model_.constants[id].impl_pointer().get());
      if (found == widened_.end()) continue;
      node.reads_nibbles = true;
      if (!node.is_one_of("DequantizeLinear com.microsoft.GatherBlockQuantized"))
        lacking_.insert(describe_type(found->second.second));
    }
    node.converter = find_converter(node.op, node.opset);
    if (node.converter == nullptr) lacking_.insert(node.op);
    if (node.converter != nullptr) node.converter->check_form(node, lacking_);
    const Tensor constant = node.op == "Constant" && lacking_.empty() ? constant_of(node) : Tensor();
    for (const std::string_view output : outputs) node.outputs.push_back(define(scope, output, constant));
    if (node.op != "Constant") graph.nodes.push_back(std::move(node));
  }

  Message proto_;
  TensorReader tensors_;
  Source& source_;
  std::map<std::array<std::string_view, 3>, Message> functions_;
  std::set<std::string> lacking_;
  /// The tensors of 4 bits, with their element types.
  std::map<const TensorImpl*, std::pair<Tensor, int64_t>> widened_;
  Model model_;
};

}  // namespace

Model read_graphs(const ModelBytes& bytes, const std::string& path, Source& source) {
  return Reader(bytes, path, source).read();
}

}  // namespace brim::detail::onnx
