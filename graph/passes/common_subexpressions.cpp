#include <numeric>
#include <unordered_map>

#include "brim/framework/util/check.h"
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

}  // namespace

std::string attributes_text(const Op& op) {
  std::string key(op.name());
  for (const Attribute& attribute : op.read_attributes()) {
    const std::string value = describe(attribute.get());
    key += text(" {}={}", value.size(), value);
  }
  return key;
}

std::string fingerprint(const Op& op, Arrays inputs) {
  return attributes_text(op) + program_of(op, inputs).fingerprint();
}

// It would change the order in which gradients add up, but a draft is differentiated already.
void merge_common_subexpressions(Draft& draft) {
  Dataflow& flow = draft.flow;
  std::vector<ValueId> replacement(flow.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::unordered_map<std::string, const Node*> first_of_its_kind;
  for (Node& node : flow.nodes) {
    for (ValueId& id : node.inputs) id = replacement[id];
    std::string key = comma_separated(node.inputs) + ":" + fingerprint(*node.op, layouts_of(flow, node.inputs));
    for (const ValueId id : node.outputs) key += to_string(flow.values[id].strides);
    const Node& first = *first_of_its_kind.emplace(std::move(key), &node).first->second;
    for (size_t i = 0; i < node.outputs.size(); ++i) replacement[node.outputs[i]] = first.outputs[i];
  }
  for (NamedValue& output : flow.outputs) output.value = replacement[output.value];
  remove_dead_code(flow);
}

}  // namespace brim::detail
