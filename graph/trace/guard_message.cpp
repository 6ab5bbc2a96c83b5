#include "brim/graph/trace/guard_message.h"

#include <algorithm>
#include <map>

#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// Past this, a condition is too long to help, and a file could make it exponentially so.
constexpr int deepest_term = 6;

class Condition {
 public:
  Condition(const Dataflow& flow, const Tensors& values) : flow_(flow), values_(values), makers_(flow.values.size()) {
    for (const Node& node : flow.nodes) {
      for (const ValueId id : node.outputs) makers_[id] = &node;
    }
  }

  std::string operator()(const Guard& guard) {
    const std::string condition = condition_of(guard);
    return text("the graph does not serve these sizes: it was traced where {}, and {}", condition,
                facts_.empty() ? "that is not so now" : "now " + comma_separated(facts_));
  }

 private:
  std::string condition_of(const Guard& guard) {
    const Node* node = makers_[without_conversions(guard.value)];
    const std::string_view op = node != nullptr ? node->op->name() : "";
    if (op != "equal" && op != "less") return text("{} == {}", term(guard.value, 0), guard.expected);
    const bool holds = guard.expected != 0;
    const bool is_flipped = is_constant(node->inputs[0]);
    const std::string left = term(node->inputs[is_flipped ? 1 : 0], 0);
    const std::string right = term(node->inputs[is_flipped ? 0 : 1], 0);
    if (op == "equal") return text("{} {} {}", left, holds ? "==" : "!=", right);
    return text("{} {} {}", left, is_flipped ? (holds ? ">" : "<=") : (holds ? "<" : ">="), right);
  }

  ValueId without_conversions(ValueId id) const {
    while (makers_[id] != nullptr && (makers_[id]->op->name() == "astype" || makers_[id]->op->name() == "reshape")) {
      id = makers_[id]->inputs[0];
    }
    return id;
  }

  bool is_constant(ValueId id) const {
    return std::ranges::any_of(flow_.constants, [&](const Constant& constant) { return constant.value == id; });
  }

  std::string name_of(ValueId id) const {
    const auto input = std::ranges::find(flow_.inputs, id, &NamedValue::value);
    if (input != flow_.inputs.end()) return input->name;
    return makers_[id] != nullptr ? text("{}(...)", makers_[id]->op->name()) : "state";
  }

  /// Empty unless the value is one integer.
  std::string number(ValueId id) const {
    const Tensor& value = values_[id];
    const bool is_number = value.defined() && is_integer(value.dtype()) && array_of(value).count() == 1;
    return is_number ? text("{}", Dim(value).hint()) : "";
  }

  std::string term(ValueId given, int depth) {
    static const std::map<std::string_view, std::string_view> symbols{
        {"add", "+"}, {"subtract", "-"}, {"multiply", "*"}, {"floor_divide", "//"}, {"remainder", "%"}};
    const ValueId id = without_conversions(given);
    if (is_constant(id)) return number(id);
    const Node* node = makers_[id];
    const std::string_view op = node != nullptr ? node->op->name() : "";
    if (depth < deepest_term && (symbols.contains(op) || op == "minimum" || op == "maximum")) {
      const std::string a = term(node->inputs[0], depth + 1);
      const std::string b = term(node->inputs[1], depth + 1);
      if (!symbols.contains(op)) return text("{}({}, {})", op, a, b);
      return text(depth == 0 ? "{} {} {}" : "({} {} {})", a, symbols.at(op), b);
    }
    std::string name = name_of(id);
    if (op == "size") {
      const int64_t axis = *std::get<int64_t*>(node->op->read_attributes()[0].member);
      name = text("{}.shape[{}]", name_of(node->inputs[0]), axis);
    }
    const std::string now = number(given);
    const std::string fact = text("{} is {}", name, now);
    if (!now.empty() && std::ranges::count(facts_, fact) == 0) facts_.push_back(fact);
    return name;
  }

  const Dataflow& flow_;
  const Tensors& values_;
  std::vector<const Node*> makers_;
  std::vector<std::string> facts_;
};

}  // namespace

std::string guard_message(const Dataflow& flow, const Guard& guard, const Tensors& values) {
  return Condition(flow, values)(guard);
}

}  // namespace brim::detail
