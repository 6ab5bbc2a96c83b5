#include "brim/graph/passes/rewriter.h"

#include <numeric>

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// A large value that is made from little, such as a filled one, is cheaper to make again than to keep.
bool is_worth_keeping(Arrays inputs, const Outputs& outputs) {
  int64_t allowed = 1 << 20;
  for (const Array* input : inputs) allowed += is_broadcast(*input) ? 0 : 8 * input->bytes();
  return outputs[0].bytes() <= allowed;
}

}  // namespace

Rewriter::Rewriter(Draft& draft) : draft_(draft) {
  const Dataflow& flow = draft.flow;
  for (const Array& layout : flow.values) values_.push_back({layout});
  for (size_t i = 0; i < draft.invariant_inputs.size(); ++i)
    values_[flow.inputs[i].value].is_invariant = draft.invariant_inputs[i];
  for (const auto& [tensor, id] : flow.constants) values_[id] = {flow.values[id], nullptr, tensor, 0, true};
  for (const NamedValue& output : flow.outputs) ++values_[output.value].readers;
  for (const Node& node : flow.nodes) {
    for (const ValueId id : node.inputs) ++values_[id].readers;
  }
}

void Rewriter::run(Draft& draft, const Rule& rule) {
  const auto graph = std::make_shared<Rewriter>(draft);
  const TracerScope scope(graph.get());
  const auto untaped = no_grad();
  Dataflow& flow = draft.flow;
  std::vector<ValueId> replacement(flow.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  for (Node& old : flow.nodes) {
    for (ValueId& id : old.inputs) id = replacement[id];
    // If the rule replaces it, it is dead code.
    const Node& node = graph->add(std::move(old));
    const OriginScope origin(node.origin);
    const Tensors results = rule(*graph, node).outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = replacement[node.outputs[i]] = graph->id_of(results[i]);
      graph->values_[id].readers += graph->values_[node.outputs[i]].readers;
    }
  }
  for (NamedValue& output : flow.outputs) output.value = replacement[output.value];
  flow.nodes.assign(std::make_move_iterator(graph->nodes_.begin()), std::make_move_iterator(graph->nodes_.end()));
  flow.values.clear();
  for (Value& value : graph->values_) flow.values.push_back(std::move(value.layout));
  remove_dead_code(flow);
}

void Rewriter::lay_out(Draft& draft) {
  run(draft, [](Rewriter& /*graph*/, const Node& /*node*/) { return Tensor(); });
}

const Node& Rewriter::add(Node given) {
  Node& node = nodes_.emplace_back(std::move(given));
  const Arrays::List inputs = layouts(node.inputs);
  Outputs outputs = node.op->infer(inputs);
  const bool is_view = !inputs.empty() && node.op->view(*inputs[0], outputs[0]);
  const bool all_invariant = std::ranges::all_of(node.inputs, [&](ValueId id) { return is_invariant(id); });
  const bool invariant = all_invariant && (is_view || is_worth_keeping(inputs, outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i == node.outputs.size()) {
      node.outputs.push_back(static_cast<ValueId>(values_.size()));
      values_.emplace_back();
    }
    Value& value = values_[node.outputs[i]];
    value = {std::move(outputs[i]), &node, {}, value.readers, invariant};
    if (const auto alias = draft_.aliases.find(node.outputs[i]); alias != draft_.aliases.end()) {
      value.layout.strides = alias->second.strides;
    }
  }
  return node;
}

Tensors Rewriter::apply(const Op& op, std::span<const Tensor> inputs) {
  if (std::optional<Tensors> expansion = op.expand(inputs)) return std::move(*expansion);
  Node node{.op = op.clone(), .origin = current_origin()};
  for (const Tensor& input : inputs) {
    // A value of the old graph has counted the node that this one replaces.
    int& readers = values_[node.inputs.emplace_back(id_of(input))].readers;
    readers = std::max(readers, 1);
  }
  return tensors(add(std::move(node)).outputs);
}

Dim Rewriter::size(const Tensor& tensor, int axis) { return array_of(tensor).sizes[axis]; }

void Rewriter::refuse() { fail<Error>("a pass may not use cells or open sizes"); }

ValueId Rewriter::id_of(const Tensor& tensor) {
  if (is_symbolic(tensor)) return tensor.impl().graph_value;
  values_.push_back({array_of(tensor), nullptr, tensor, 0, true});
  values_.back().layout.data = nullptr;
  return draft_.flow.constants.emplace_back(Constant{tensor, static_cast<ValueId>(values_.size() - 1)}).value;
}

Tensor Rewriter::tensor(ValueId id) {
  return Tensor(
      std::make_shared<TensorImpl>(TensorImpl{.array = layout(id), .tracer = shared_from_this(), .graph_value = id}));
}

Tensors Rewriter::tensors(const std::vector<ValueId>& ids) {
  Tensors result;
  for (const ValueId id : ids) result.push_back(tensor(id));
  return result;
}

Arrays::List Rewriter::layouts(const std::vector<ValueId>& ids) const {
  Arrays::List result;
  for (const ValueId id : ids) result.push_back(&layout(id));
  return result;
}

Tensor Viewed::of(Tensor other) const {
  for (auto view = views.rbegin(); view != views.rend(); ++view) other = invoke(*(*view)->op, {&other, 1})[0];
  return other;
}

Viewed Rewriter::behind_views(ValueId id) const {
  Viewed found{id};
  for (const Node* node = producer(id); node != nullptr && node->inputs.size() == 1; node = producer(found.base)) {
    const Array& input = layout(node->inputs[0]);
    Array output = layout(found.base);
    if (node->outputs.size() != 1 || output.dtype != input.dtype || node->op->view(input, output) != 0) break;
    found.views.push_back(node);
    found.base = node->inputs[0];
  }
  return found;
}

Capabilities Rewriter::capabilities(const Node* node) const {
  return node != nullptr ? capabilities_of(*node->op, layouts(node->inputs)) : Capabilities();
}

bool Rewriter::is_sum(const Node* node) const {
  if (node == nullptr || node->inputs.size() != 2) return false;
  const DType dtype = layout(node->outputs[0]).dtype;
  Program sum;
  const Term first = sum.load(0, dtype).cast(compute_dtype(dtype));
  sum.store((first + sum.load(1, dtype).cast(compute_dtype(dtype))).cast(dtype));
  return program_of(*node->op, layouts(node->inputs)) == sum;
}

std::optional<Gather> Rewriter::spatial_gather(ValueId image) const {
  std::optional<Gather> gather = capabilities(producer(image)).gather;
  if (!gather || gather->is_adjoint || gather->fill.to<double>() != 0) return {};
  for (const int axis : {0, 1}) {
    const Run whole{.length = layout(producer(image)->inputs[0]).sizes[axis]};
    if (gather->maps[axis] != AxisMap{whole} || layout(image).sizes[axis] != whole.length) return {};
  }
  return gather;
}

Tensor laid_out(const Tensor& x, const Ints& order) {
  const Array& given = array_of(x);
  if (is_dense(given, order)) return x;
  LaidOutProgram copy{.layouts = {dense_array("copy", given.dtype, given.device, given.sizes, order)}, .of = "copy"};
  copy.body.store(copy.body.load(0, given.dtype));
  return call(std::move(copy), {x});
}

}  // namespace brim::detail
