#include "brim/framework/tracing.h"
#include "brim/onnx/interpreter.h"
#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

constexpr int64_t max_moved_sizes = 256;

/// The operator moves the sizes' positions, as it would move any tensor's elements.
std::optional<Values> move_sizes(const Call& call, size_t moved) {
  const TracerScope untraced(nullptr);
  Shape items;
  Values inputs;
  for (size_t i = 0; i < call.count(); ++i) {
    inputs.push_back(call.value(i));
    if (i >= moved && call.has(i) && !call.value(i).is_fixed()) return {};
    if (i >= moved) continue;
    const Shape own = call.value(i).sizes();
    inputs.back() = Value::fixed(reshape(arange(items.size(), items.size() + own.size()), call.value(i).shape()));
    items.append(own.begin(), own.end());
  }
  Values results;
  for (const Value& positions : call.node.converter->convert(Call(call.node, inputs, call.interpreter))) {
    if (positions.tensor().numel() > max_moved_sizes) return {};
    Shape picked;
    for (const Dim& position : positions.sizes()) picked.push_back(items[position]);
    results.push_back(Value::of_sizes(picked, positions.tensor().sizes()));
  }
  return results;
}

Dim quotient(const Dim& a, const Dim& b) {
  if (!b.is_symbolic() && b.hint() > 0) return maximum(a, 0) / b - maximum(-a, 0) / b;
  return Dim(truncated_quotient(a.to_tensor(), b.to_tensor()));
}

std::optional<Values> combine_sizes(const Call& call) {
  const Shape a = call.value(0).sizes();
  const Shape b = call.value(1).sizes();
  const Ints a_shape = call.value(0).shape().hints();
  const Ints b_shape = call.value(1).shape().hints();
  const Ints shape = broadcast_sizes(call.node.op, a_shape, b_shape);
  const auto count = static_cast<size_t>(element_count(call.node.op, shape));
  if (call.has("axis") || (a.size() != 1 && a.size() != count) || (b.size() != 1 && b.size() != count)) return {};
  Shape items;
  for (size_t i = 0; i < count; ++i) {
    const Dim& x = a[i % a.size()];
    const Dim& y = b[i % b.size()];
    const std::string& op = call.node.op;
    items.push_back(op == "Add" ? x + y : op == "Sub" ? x - y : op == "Mul" ? x * y : quotient(x, y));
  }
  return Values(Value::of_sizes(items, shape));
}

}  // namespace

std::optional<Values> compute_sizes(const Call& call) {
  const Node& node = call.node;
  if (!call.value(0).holds_sizes()) return {};
  if (node.op == "Identity" || (node.op == "Cast" && call.dtype("to") == int64)) return Values(call.value(0));
  if (node.is_one_of("Expand Flatten Gather Reshape Slice Split Squeeze Transpose Unsqueeze"))
    return move_sizes(call, 1);
  for (size_t i = 0; i < call.count(); ++i) {
    if (!call.value(i).holds_sizes()) return {};
  }
  if (node.op == "Concat") return move_sizes(call, call.count());
  return node.is_one_of("Add Sub Mul Div") ? combine_sizes(call) : std::nullopt;
}

}  // namespace brim::detail::onnx
