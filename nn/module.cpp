#include "brim/nn/module.h"

#include <ostream>
#include <unordered_map>
#include <unordered_set>

#include "brim/framework/origin.h"
#include "brim/framework/runtime/startup.h"
#include "brim/framework/state/cell.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/nn/cells.h"
#include "brim/nn/class_name.h"
#include "brim/nn/module_state.h"

namespace brim::nn {
namespace {

template <class Handle>
void append_unseen(const std::string& prefix, const Named<Handle>& cells, std::unordered_set<const void*>& seen,
                   Named<Handle>& result) {
  for (const auto& [name, cell] : cells) {
    if (seen.insert(cell.impl().cell.get()).second) result.emplace_back(prefix + name, cell);
  }
}

template <class Handle>
Tensors without_names(const Named<Handle>& cells) {
  Tensors result;
  for (const auto& [name, cell] : cells) result.push_back(cell);
  return result;
}

std::string indented_text(const Module& module, const std::string& indent) {
  std::string result = text("{}({}", module.type_name(), module.extra_repr());
  for (const auto& [name, child] : module.named_children()) {
    result += text("\n{}  ({}): {}", indent, name, indented_text(*child, indent + "  "));
  }
  return result + (module.named_children().empty() ? ")" : "\n" + indent + ")");
}

}  // namespace

Tensor Module::forward(const Tensor& /*x*/) const {
  fail<TypeError>("{}: has no forward; override forward or forward_many, and call the module itself", type_name());
}

Tensors Module::forward_many(const Tensors& inputs) const {
  if (inputs.size() != 1) fail("{}: takes 1 input, but got {}", type_name(), inputs.size());
  return {forward(inputs[0])};
}

Tensor Module::operator()(const Tensor& x) const {
  Tensors outputs = (*this)(Tensors{x});
  if (outputs.size() != 1) {
    fail("{}: has {} outputs; call it with a list of tensors to get them all", type_name(), outputs.size());
  }
  return std::move(outputs[0]);
}

Tensors Module::operator()(const Tensors& inputs) const {
  const auto symbolic =
      std::find_if(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.defined() && detail::is_symbolic(x); });
  const detail::TracerScope scope(symbolic == inputs.end() ? Tensor() : *symbolic);
  const detail::ModuleCall call(*this);
  if (call.outer != nullptr) state_->require_listed_in(*this, call.outer->module);
  state_->observe();
  if (state_->pre_hooks.empty() && state_->hooks.empty()) return call_unhooked(inputs);
  // Over copies of the lists, since a hook may remove itself.
  Tensors given = inputs;
  for (const auto& hook : std::vector(state_->pre_hooks)) (*hook)(*this, given);
  Tensors outputs = call_unhooked(given);
  for (const auto& hook : std::vector(state_->hooks)) (*hook)(*this, given, outputs);
  return outputs;
}

template <class Hook>
HookHandle Module::State::add_hook(std::vector<std::shared_ptr<const Hook>> State::* list, Hook hook) {
  const std::weak_ptr added = (this->*list).emplace_back(std::make_shared<const Hook>(std::move(hook)));
  changed();
  return HookHandle([self = weak_from_this(), list, added] {
    if (const auto state = self.lock(); state && std::erase((*state).*list, added.lock()) > 0) state->changed();
  });
}

HookHandle Module::register_forward_pre_hook(ForwardPreHook hook) const {
  return state_->add_hook(&State::pre_hooks, std::move(hook));
}

HookHandle Module::register_forward_hook(ForwardHook hook) const {
  return state_->add_hook(&State::hooks, std::move(hook));
}

Tensors Module::call_unhooked(const Tensors& inputs) const {
  if (!state_->traces) return forward_many(inputs);
  const auto flat_forward = [this](const Tensors& arguments) { return detail::FlatResult{forward_many(arguments)}; };
  return state_->traces->call(inputs, "", flat_forward, detail::Caller{this, serial_}).tensors;
}

void Module::walk(const std::function<void(const std::string&, State&)>& visit, const std::string& prefix) const {
  visit(prefix, *state_);
  for (const auto& [name, child] : named_children()) child->walk(visit, prefix + name + ".");
}

const Named<std::shared_ptr<Module>>& Module::named_children() const {
  state_->observe();
  return state_->children;
}

Named<Parameter> Module::named_parameters() const {
  Named<Parameter> result;
  std::unordered_set<const void*> seen;
  walk([&](const std::string& prefix, const State& state) { append_unseen(prefix, state.parameters, seen, result); });
  return result;
}

Named<Buffer> Module::named_buffers() const {
  Named<Buffer> result;
  std::unordered_set<const void*> seen;
  walk([&](const std::string& prefix, const State& state) { append_unseen(prefix, state.buffers, seen, result); });
  return result;
}

Tensors Module::parameters() const { return without_names(named_parameters()); }
Tensors Module::buffers() const { return without_names(named_buffers()); }

Named<Tensor> Module::all_cells(bool persistent_only) const {
  Named<Tensor> cells;
  walk([&](const std::string& prefix, const State& state) {
    for (const auto& [name, parameter] : state.parameters) cells.emplace_back(prefix + name, parameter);
    for (const auto& [name, buffer] : state.buffers) {
      if (!persistent_only || !state.transient_buffers.contains(name)) cells.emplace_back(prefix + name, buffer);
    }
  });
  return cells;
}

Named<Tensor> Module::named_state() const { return all_cells(true); }

TensorDict Module::state_dict() const { return detail::snapshot(named_state()); }

IncompatibleKeys Module::load_state_dict(const TensorDict& state, bool strict) const {
  Named<Tensor> cells = named_state();
  // As in PyTorch, weights from before batch norm had a counter may lack it.
  std::erase_if(cells, [&](const auto& cell) {
    return ("." + cell.first).ends_with(".num_batches_tracked") && !state.contains(cell.first);
  });
  return detail::restore(cells, state, strict);
}

bool Module::training() const {
  if (!state_->training) return false;
  for (const auto* call = State::running; call != nullptr && !state_->is_mode_chosen; call = call->outer) {
    const State& caller = *call->module.state_;
    if (caller.training || caller.contains(*state_)) continue;
    fail(
        "a layer is in training mode inside a module that is in eval mode, because it was never added to that module; "
        "add it (with add_module, or as an attribute or in an nn.ModuleList), or call train() on it if that is meant");
  }
  return true;
}

void Module::set_training(bool mode) const {
  state_->training.set(mode);
  state_->is_mode_chosen = true;
}

void Module::train(bool mode) const {
  set_training(mode);
  for (const auto& [name, child] : named_children()) child->train(mode);
}

void Module::convert_cells(const std::function<Tensor(const Tensor&)>& convert) const {
  const auto scope = no_grad();
  for (const auto& [name, cell] : all_cells()) {
    const Tensor gradient = cell.grad();
    detail::retype_cell(cell, convert(cell.detach()));
    if (gradient.defined()) cell.set_grad(convert(gradient));
  }
  walk([](const std::string& /*prefix*/, const State& state) { state.changed(); });
}

void Module::to(DType dtype) const {
  check<TypeError>(is_inexact(dtype), "to: a module takes a floating or complex dtype, not {}", dtype);
  convert_cells([&](const Tensor& value) { return is_inexact(value.dtype()) ? value.astype(dtype) : value; });
}

void Module::to(Device device) const {
  convert_cells([&](const Tensor& value) { return value.to(device); });
}

void Module::requires_grad_(bool required) const {
  walk([&](const std::string& /*prefix*/, State& state) {
    for (auto& [name, parameter] : state.parameters) parameter.requires_grad_(required);
    state.changed();
  });
}

void Module::zero_grad(bool set_to_none) const { detail::clear_gradients(parameters(), set_to_none); }

void Module::hybridize(bool active, bool exact) const {
  state_->is_exact = exact;
  state_->traces = active ? std::make_shared<const detail::HybridCache>(exact, type_name()) : nullptr;
}

std::string Module::type_name() const {
  const std::string name = detail::class_name(typeid(*this));
  const size_t rank = name.find("Nd<");  // ConvNd<2> goes by Conv2d
  return rank == std::string::npos ? name : name.substr(0, rank) + name[rank + 3] + 'd';
}

std::string to_string(const Module& module) { return indented_text(module, ""); }

std::ostream& operator<<(std::ostream& stream, const Module& module) { return stream << to_string(module); }

}  // namespace brim::nn

struct brim::detail::ModuleCall::Paths {
  std::unordered_map<const void*, std::string> by_state;
};

brim::detail::ModuleCall::ModuleCall(const nn::Module& module)
    : module(module), outer(std::exchange(nn::Module::State::running, this)) {}

brim::detail::ModuleCall::~ModuleCall() { nn::Module::State::running = outer; }

std::string brim::detail::ModuleCall::running_path() {
  const ModuleCall* innermost = nn::Module::State::running;
  if (innermost == nullptr) return "";
  const ModuleCall* root = innermost;
  while (root->outer != nullptr) root = root->outer;
  if (!root->paths_) {
    const TracerScope untraced(nullptr);  // a name is no reason to trace again
    root->paths_ = std::make_shared<Paths>();
    root->module.walk([&](const std::string& prefix, const nn::Module::State& state) {
      root->paths_->by_state.emplace(&state, prefix.substr(0, prefix.empty() ? 0 : prefix.size() - 1));
    });
  }
  const auto found = root->paths_->by_state.find(innermost->module.state_.get());
  return found == root->paths_->by_state.end() ? "" : found->second;
}

BRIM_AT_STARTUP { brim::detail::set_module_path_hook(brim::detail::ModuleCall::running_path); }

void brim::detail::share_state(nn::Module& layer, const nn::Module& owner) {
  layer.state_ = owner.state_;
  layer.state_->changed();
}

void brim::detail::set_weight_rule(const nn::Module& module, const std::string& name, WeightRule rule) {
  auto& rules = module.state_->weight_rules;
  rules.erase(name);
  if (rule) rules[name] = std::move(rule);
  module.state_->changed();
}
