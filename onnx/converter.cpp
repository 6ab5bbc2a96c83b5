#include "brim/onnx/converter.h"

#include "brim/framework/array.h"
#include "brim/framework/runtime/startup.h"
#include "brim/framework/tracing.h"
#include "brim/onnx/operators/support.h"
#include "brim/onnx/tensor_reader.h"

namespace brim::detail::onnx {
namespace {

auto& converters() {
  static std::map<std::string, std::map<int64_t, Converter>, std::less<>> by_op_and_opset;
  return by_op_and_opset;
}

/// Once everything has been published.
const auto& all_converters() {
  static const auto& all = []() -> auto& {
    for (const Entry& entry : catalog()) {
      if (!entry.onnx.empty()) converters()[std::string(entry.onnx)].emplace(1, converter_of(entry));
    }
    return converters();
  }();
  return all;
}

const Attribute& attribute_of(const Node& node, std::string_view name, Attribute::Type type) {
  constexpr std::array type_names{"", "FLOAT", "INT", "STRING", "TENSOR", "GRAPH", "FLOATS", "INTS", "STRINGS"};
  const auto found = node.attributes.find(name);
  check(found != node.attributes.end(), "the attribute {} is missing", name);
  check(found->second.type == type, "the attribute {} must be {}", name, type_names[type]);
  return found->second;
}

}  // namespace

Call::Call(const Node& given, Values inputs, Interpreter& running)
    : node(given), interpreter(running), inputs_(std::move(inputs)) {
  // Constants and sizes start on the CPU, wherever the weights are.
  for (const Value& input : inputs_) {
    if (!input.exists() || input.holds_sizes() || input.is_sequence()) continue;
    if (const Device own = input.tensor().device(); !own.is_cpu()) device_ = own;
  }
}

const Value& Call::value(size_t i) const {
  static const Value nothing;
  return i < inputs_.size() ? inputs_[i] : nothing;
}

Tensor Call::operator[](size_t i) const {
  const Tensor given = value(i).tensor();
  return given.defined() && given.device() != device_ ? given.to(device_) : given;
}

Tensors Call::tensors() const {
  Tensors all;
  for (size_t i = 0; i < count(); ++i) all.push_back((*this)[i]);
  return all;
}

Dim Call::size(size_t i) const {
  check(has(i), "input {} is missing", i);
  const Shape items = value(i).sizes();
  check(items.size() == 1, "expected one number, and got {}", items.size());
  return items[0];
}

std::optional<Shape> Call::list(size_t i, std::string_view name) const {
  if (has(i)) return value(i).sizes();
  if (name.empty() || !has(name)) return {};
  Shape found;
  for (const int64_t number : integers(name)) found.push_back(std::max(number, any_size + 1));
  return found;
}

std::optional<Ints> Call::axes(size_t i, int rank) const {
  const std::optional<Shape> given = list(i, "axes");
  if (!given) return {};
  Ints found;
  for (const Dim& axis : *given) found.push_back(axis_in(axis, rank));
  return found;
}

const Attribute& Call::attribute(std::string_view name, Attribute::Type type) const {
  return attribute_of(node, name, type);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute(name, Attribute::integer).ints[0];
}

double Call::number(std::string_view name, std::optional<double> otherwise) const {
  // ONNX's defaults are float32 too.
  return otherwise && !has(name) ? static_cast<float>(*otherwise) : attribute(name, Attribute::number).floats[0];
}

Ints Call::integers(std::string_view name, const std::optional<Ints>& otherwise) const {
  return otherwise && !has(name) ? *otherwise : attribute(name, Attribute::integers).ints;
}

std::string Call::choice(std::string_view name, std::string_view known) const {
  if (!has(name)) return std::string(known.substr(0, known.find(' ')));
  const std::string& given = attribute(name, Attribute::word).strings[0];
  check(is_among(given, known), "{} '{}' is not one of: {}", name, given, known);
  return given;
}

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) const {
  if (otherwise && integer(name, 0) == 0) return *otherwise;
  const std::optional<DType> found = find_dtype(integer(name));
  check<UnsupportedError>(found.has_value(), "Brim lacks {}", describe_type(integer(name)));
  return *found;
}

bool Converter::is_setting(size_t i) const {
  const std::string_view letters = inputs.substr(0, inputs.find('*'));
  return !letters.empty() && std::tolower(letters[std::min(i, letters.size() - 1)]) == 's';
}

void Converter::check_form(const Node& node, std::set<std::string>& lacking) const {
  const std::string_view letters = inputs.substr(0, inputs.find('*'));
  check(node.inputs.size() <= letters.size() || inputs.ends_with('*'), "{} '{}': it cannot have {} inputs", node.op,
        node.name, node.inputs.size());
  for (size_t i = 0; i < std::max(letters.size(), node.inputs.size()); ++i) {
    const bool is_optional = i < letters.size() && std::isupper(letters[i]) != 0;
    check(is_optional || node.input(i) != no_id, "{} '{}': input {} is missing", node.op, node.name, i);
  }
  for (const auto& [name, attribute] : node.attributes) {
    if (attributes != any_attributes && !is_among(name, attributes)) lacking.insert(text("{} with {}", node.op, name));
  }
}

void imports(std::string_view ops, std::string_view inputs, std::string_view attributes,
             const std::function<Values(const Call&)>& convert, int64_t since) {
  for (size_t start = 0; start < ops.size();) {
    const size_t end = std::min(ops.find(' ', start), ops.size());
    converters()[std::string(ops.substr(start, end - start))][since] = {inputs, attributes, convert};
    start = end + 1;
  }
}

const Converter* find_converter(std::string_view op, int64_t opset) {
  const auto versions = all_converters().find(op);
  if (versions == all_converters().end()) return nullptr;
  const auto later = versions->second.upper_bound(opset);
  return later == versions->second.begin() ? nullptr : &std::prev(later)->second;
}

std::vector<std::string> imported_operators() {
  std::vector<std::string> names;
  for (const auto& [op, versions] : all_converters()) names.push_back(op);
  return names;
}

Tensor constant_of(const Node& node) {
  check(node.attributes.size() == 1, "Constant '{}': it must have one value", node.name);
  const auto& [name, given] = *node.attributes.begin();
  if (name == "value") return attribute_of(node, name, Attribute::tensor).value;
  const Tensor list = name.starts_with("value_float") ? tensor(given.floats, float32)
                                                      : tensor(std::vector(given.ints.begin(), given.ints.end()));
  return name.ends_with('s') ? list : reshape(list, {});
}

// The reader makes a constant of it.
BRIM_AT_STARTUP { imports("Constant", "", "value value_float value_floats value_int value_ints", nullptr); }

}  // namespace brim::detail::onnx
