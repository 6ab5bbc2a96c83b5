#include <numeric>
#include <unordered_map>

#include "brim/framework/check.h"
#include "brim/graph/passes/passes.h"
#include "brim/ops/program.h"

namespace brim::detail {
namespace {

std::string describe(const Scalar& number) { return text("{}:{}", number.value().index(), number); }

std::string describe(const AttributeValue& attribute) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::vector<Scalar>>) {
          std::string result;
          for (const Scalar& number : value) result += describe(number) + " ";
          return result;
        } else if constexpr (std::is_same_v<T, Scalar>) {
          return describe(value);
        } else if constexpr (std::is_same_v<T, Dim>) {
          return std::to_string(value.hint());
        } else {
          return text("{}", value);
        }
      },
      attribute.value());
}

/// Equal for two nodes that compute the same.
std::string fingerprint(const Node& node, const Dataflow& flow) {
  std::string key = text("{}({})", node.op->name(), comma_separated(node.inputs));
  for (const Attribute& attribute : node.op->read_attributes()) {
    const std::string value = describe(attribute.get());
    key += text("{}={}", value.size(), value);
  }
  Arrays::List inputs;
  for (const ValueId id : node.inputs) inputs.push_back(&flow.values[id]);
  return key + program_of(*node.op, inputs).fingerprint();
}

}  // namespace

void merge_common_subexpressions(Dataflow& flow) {
  std::vector<ValueId> replacement(flow.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::unordered_map<std::string, const Node*> first_of_its_kind;
  for (Node& node : flow.nodes) {
    for (ValueId& id : node.inputs) id = replacement[id];
    const Node& first = *first_of_its_kind.emplace(fingerprint(node, flow), &node).first->second;
    for (size_t i = 0; i < node.outputs.size(); ++i) replacement[node.outputs[i]] = first.outputs[i];
  }
  for (NamedValue& output : flow.outputs) output.value = replacement[output.value];
  remove_dead_code(flow);
}

}  // namespace brim::detail
