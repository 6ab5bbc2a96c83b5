#include "brim/graph/control/operators.h"

#include "brim/framework/state/grad_mode.h"
#include "brim/graph/passes/passes.h"

namespace brim::detail {
namespace {

BRIM_AT_STARTUP { register_ops<Scan, While, WhileGradient, Cond>(); }

template <class Definition>
std::optional<Definition> definition_of(const Op& op) {
  const auto* defined = dynamic_cast<const DefinedOp<Definition>*>(&op);
  return defined != nullptr ? std::optional(defined->definition()) : std::nullopt;
}

/// Changes the node's operator if that is a `Definition`.
template <class Definition, class Change>
void edit(Node& node, const Change& change) {
  if (std::optional<Definition> definition = definition_of<Definition>(*node.op)) {
    change(*definition);
    node.op = std::make_shared<DefinedOp<Definition>>(std::move(*definition));
  }
}

template <class T>
void keep_only(std::vector<T>& items, const std::vector<bool>& kept) {
  std::vector<T> left;
  for (size_t i = 0; i < items.size(); ++i) {
    if (kept[i]) left.push_back(std::move(items[i]));
  }
  items = std::move(left);
}

}  // namespace

Tensors invoke_with_residuals(const Op& op, const Tensors& inputs) {
  const std::optional<Scan> scan = op.traits().holds_graphs ? definition_of<Scan>(op) : std::nullopt;
  if (!scan || !scan->body || !is_grad_enabled() ||
      std::ranges::none_of(inputs, [](const Tensor& x) { return x.requires_grad(); }))
    return invoke(op, inputs);
  Tensors outputs = call_all(scan->with_residuals(), inputs);
  outputs.resize(scan->body->outputs.size());
  return outputs;
}

void drop_unused_outputs(Node& node, const std::vector<bool>& used) {
  std::vector<bool> kept;
  for (const ValueId id : node.outputs) kept.push_back(used[id]);
  const auto narrow = [&](std::initializer_list<Subgraph*> bodies) {
    if (std::ranges::count(kept, false) == 0) return;
    for (Subgraph* body : bodies) {
      Dataflow flow = **body;
      keep_only(flow.outputs, kept);
      remove_dead_code(flow);
      *body = std::make_shared<const Dataflow>(std::move(flow));
    }
    keep_only(node.outputs, kept);
  };
  edit<Scan>(node, [&](Scan& scan) {
    std::fill_n(kept.begin(), scan.carries, true);
    narrow({&scan.body});
  });
  edit<Cond>(node, [&](Cond& cond) { narrow({&cond.if_true, &cond.if_false}); });
}

void set_exact(Node& node, bool exact) {
  const auto set = [&](HoldsBodies& definition) { definition.exact = exact; };
  edit<Scan>(node, set);
  edit<While>(node, set);
  edit<WhileGradient>(node, set);
  edit<Cond>(node, set);
}

}  // namespace brim::detail
