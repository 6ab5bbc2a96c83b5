// `register_hook` and `retain_grad`.

#include <map>
#include <set>

#include "brim/autograd/tape.h"
#include "brim/framework/state/setting.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"

namespace brim {
namespace detail {

struct Hooks {
  /// For each output, in the order in which they were added. One that was removed is empty.
  std::multimap<int, std::shared_ptr<GradientHook>> functions;
  std::map<int, Tensor> retained;
  std::set<int> intercepted;  // the outputs that have a node in a trace, which calls their functions
};

namespace {

/// One for all cells, so that a trace has one thing to check.
const Setting<uint64_t>& hook_revision() {
  static const Setting<uint64_t> revision;
  return revision;
}

void note_changed_hooks() {
  const TracerScope untraced(nullptr);
  hook_revision().set(hook_revision().get() + 1);
}

Tensor call_hook(const GradientHook& hook, const Tensor& grad) {
  const Tensor given = hook ? GradientHook(hook)(grad) : Tensor();  // a copy, since it may remove itself
  if (!given.defined()) return grad;
  check(sizes_agree(array_of(given).sizes, array_of(grad).sizes),
        "a hook was given a gradient of shape {}, and gave {}", array_of(grad).sizes, array_of(given).sizes);
  return given.astype(grad.dtype()).to(grad.device());
}

Tensor call_hooks(const Hooks& hooks, int output, Tensor grad) {
  const auto [first, last] = hooks.functions.equal_range(output);
  for (const auto& entry : std::multimap(first, last)) grad = call_hook(*entry.second, grad);  // one may add another
  return grad;
}

Edge require_edge(std::string_view method, const Tensor& value) {
  Edge edge = edge_of(value);
  check(edge.node != nullptr, "{}: the tensor does not require a gradient", method);
  return edge;
}

}  // namespace

const std::shared_ptr<Hooks>& TapeNode::hooks() { return hooks_ ? hooks_ : hooks_ = std::make_shared<Hooks>(); }

void depend_on_hooks() { hook_revision().get(); }

Tensors through_hooks(TapeNode& node, Tensors grads, bool retains) {
  Hooks& hooks = *node.hooks();
  const Tensors whole = node.with_inner_gradients(grads);
  Tensors hooked = whole;
  for (int i = 0; i < std::ssize(hooked); ++i) {
    if (hooked[i].defined()) hooked[i] = call_hooks(hooks, i, hooked[i]);
  }
  for (auto& [output, total] : hooks.retained) {
    if (!retains || !hooked[output].defined()) continue;
    total = total.defined() ? total + hooked[output].detach() : hooked[output].detach();
  }
  for (size_t i = 0; i < grads.size(); ++i) {
    if (hooked[i].is_same(whole[i])) continue;
    // What comes from the node's other outputs will come again, so only the change is added.
    const Tensor change = whole[i].is_same(grads[i]) ? Tensor() : hooked[i] - whole[i];
    grads[i] = !change.defined() ? hooked[i] : grads[i].defined() ? grads[i] + change : change;
  }
  return grads;
}

Tensor retained_gradient(const Tensor& value) {
  const Edge edge = edge_of(value);
  if (!edge.node || !edge.node->has_hooks()) return {};
  const std::map<int, Tensor>& retained = edge.node->hooks()->retained;
  return retained.contains(edge.output) ? retained.at(edge.output) : Tensor();
}

}  // namespace detail

void Tensor::retain_grad() const {
  const detail::Edge edge = detail::require_edge("retain_grad", value());
  if (!is_cell()) edge.node->hooks()->retained.try_emplace(edge.output);
}

HookHandle Tensor::register_hook(GradientHook hook) const {
  using namespace detail;
  const Edge edge = require_edge("register_hook", value());
  const bool is_shared = is_cell() && !impl_->cell->is_local();
  check(!is_shared || current_tracer() == nullptr,
        "register_hook: a graph cannot add a hook to a parameter; do it outside the hybridized call");
  const auto slot = std::make_shared<GradientHook>(std::move(hook));
  const std::shared_ptr<Hooks>& hooks = edge.node->hooks();
  if (!is_cell() && is_symbolic(*this) && hooks->intercepted.insert(edge.output).second) {
    // For a backward pass that starts outside the trace.
    const auto call = [hooks, output = edge.output](const Tensor& grad) { return call_hooks(*hooks, output, grad); };
    impl_->tracer->intercept(*this, hook_operator(call));
  }
  auto& functions = hooks->functions;
  std::erase_if(functions, [](const auto& entry) { return !*entry.second; });
  functions.emplace(edge.output, slot);
  if (is_shared) note_changed_hooks();
  return HookHandle([is_shared, weak = std::weak_ptr(slot)] {
    if (const auto held = weak.lock()) *held = nullptr;
    if (is_shared) note_changed_hooks();
  });
}

}  // namespace brim
