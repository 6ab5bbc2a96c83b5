// Adding and replacing a module's members, and copying a module with them.

#include <atomic>

#include "brim/framework/util/check.h"
#include "brim/nn/class_name.h"
#include "brim/nn/module_state.h"

namespace brim::nn {
namespace {

using detail::CellHandle;
using detail::Place;

std::atomic<uint64_t> handle_count = 0;

/// The item of that name in a `Named` list, or null.
template <class List>
auto* find_named(List& items, std::string_view name) {
  const auto found = std::find_if(items.begin(), items.end(), [&](const auto& item) { return item.first == name; });
  return found == items.end() ? nullptr : &found->second;
}

template <class T>
void require_member(const Named<T>& members, std::string_view kind, const std::string& name, const Module& owner) {
  if (find_named(members, name) == nullptr) fail("set_{}: {} has no {} '{}'", kind, owner.type_name(), kind, name);
}

template <class Handle>
Handle as_cell(const Tensor& value) {
  if (!value.is_cell()) return Handle(value);
  Handle handle;
  static_cast<Tensor&>(handle) = value;
  return handle;
}

}  // namespace

template <class T>
const T& Module::State::add(std::string_view op, Named<T>& members, const std::string& name, T member) {
  check(!name.empty() && name.find('.') == std::string::npos, "{}: the name '{}' must not be empty or hold a dot", op,
        name);
  check(names.insert(name).second, "{}: the name '{}' is already taken", op, name);
  changed();
  return members.emplace_back(name, std::move(member)).second;
}

void Module::State::remove(const std::string& name) {
  const auto is_named = [&](const auto& member) { return member.first == name; };
  std::erase_if(parameters, is_named);
  std::erase_if(buffers, is_named);
  std::erase_if(children, is_named);
  transient_buffers.erase(name);
  names.erase(name);
  if (const auto place = places.extract(name)) place.mapped()->unlink_all();
  changed();
}

bool Module::State::contains(const State& other) const {
  observe();
  return this == &other ||
         std::ranges::any_of(children, [&](const auto& child) { return child.second->state_->contains(other); });
}

void Module::State::require_listed_in(const Module& self, const Module& calling) const {
  const State& caller = *calling.state_;
  const std::shared_ptr<const State> other = overwritten.lock();
  // As after `emplace`: a layer that was never added stands where the handle of one that was has been destroyed.
  const auto is_vacant = [&](const auto& entry) {
    return *entry.second->type == typeid(self) && !entry.second->has_links(&calling);
  };
  const bool is_suspect = former_parent.lock().get() == &caller || (other && caller.contains(*other)) ||
                          (!is_child && !names.empty() && std::ranges::any_of(caller.places, is_vacant));
  check(!is_suspect || caller.contains(*this),
        "a child was replaced, and its module calls a copy that is not the one in its list; keep the handle that "
        "add_module returns, as in fc = add_module(\"fc\", ...), and assign to that");
}

void Module::State::require_acyclic(const std::string& name, const Module* child) const {
  check(child != nullptr, "add_module: '{}' is a null pointer", name);
  check(!child->state_->contains(*this), "add_module: '{}' would make the module contain itself", name);
}

void Module::State::replace_child(const std::string& name, std::shared_ptr<Module> child) {
  require_acyclic(name, child.get());
  if (const auto found = places.find(name); found != places.end()) {
    Place& place = *found->second;
    const Module& given = *child;
    if (typeid(given) == *place.type && place.copy != nullptr) {
      place.spread(&given);
    } else {
      check<TypeError>(
          !place.has_links(),
          "set_module: the member that holds '{}' is a {}, and cannot be assigned a {}; to change its type, "
          "keep it in an nn::Sequential",
          name, detail::class_name(*place.type), detail::class_name(typeid(given)));
      place.unlink_all();
      places.erase(found);
    }
  }
  child->state_->is_child = true;
  std::exchange(*find_named(children, name), std::move(child))->state_->former_parent = weak_from_this();
  changed();
}

template <class Handle>
void Module::State::replace_cell(Named<Handle>& members, const std::string& name, const Tensor& value) {
  check<TypeError>(
      !places.at(name)->is_sliced,
      "'{}' cannot be replaced, because its module keeps it in a plain Tensor; declare that member as a {}", name,
      detail::class_name(typeid(Handle)));
  const auto cell = as_cell<Handle>(value);
  *find_named(members, name) = cell;
  places.at(name)->spread(static_cast<const CellHandle*>(&cell));
  changed();
}

template <class Handle>
void Module::State::add_cell_place(Named<Handle>& members, const std::string& name) {
  const auto copy = [](void* handle, const void* given) {
    static_cast<Tensor&>(*static_cast<CellHandle*>(handle)) = *static_cast<const CellHandle*>(given);
  };
  const auto replace = [self = weak_from_this(), &members, name](const void* given) {
    const Tensor& cell = *static_cast<const CellHandle*>(given);
    if (const auto state = self.lock()) cell.defined() ? state->replace_cell(members, name, cell) : state->remove(name);
  };
  places[name] = std::make_shared<Place>(Place{&typeid(Handle), copy, replace});
}

void Module::State::add_child_place(const std::string& name, const std::type_info& type, Copier copy, Cloner make) {
  const auto replace = [self = weak_from_this(), name, make](const void* given) {
    const Module& child = *static_cast<const Module*>(given);
    child.note_cloner(make);
    if (const auto state = self.lock()) state->replace_child(name, make(child));
  };
  places[name] = std::make_shared<Place>(Place{&type, copy, replace});
}

std::shared_ptr<Module::State> Module::State::twin(const Module& self) const {
  check(detail::current_tracer() == nullptr, "deep_copy: call it outside the hybridized function");
  // Copying the handles and the settings makes their twins.
  const auto copy = std::make_shared<State>();
  copy->parameters = Named<Parameter>(parameters);
  copy->buffers = Named<Buffer>(buffers);
  std::tie(copy->transient_buffers, copy->names, copy->is_mode_chosen, copy->is_exact, copy->clone, copy->pre_hooks,
           copy->hooks, copy->weight_rules) =
      std::tie(transient_buffers, names, is_mode_chosen, is_exact, clone, pre_hooks, hooks, weight_rules);
  copy->training.set(training);
  if (traces) copy->traces = std::make_shared<const detail::HybridCache>(is_exact, self.type_name());
  for (const auto& [name, child] : children) {
    check<TypeError>(child->state_->clone != nullptr, "deep_copy: '{}' was added as a pointer; add it as a value",
                     name);
    copy->children.emplace_back(name, child->state_->clone(*child)).second->state_->is_child = true;
  }
  for (const auto& [name, place] : places) {
    check<TypeError>(!place->is_sliced, "deep_copy: '{}' is kept in a plain Tensor; declare that member as a {}", name,
                     detail::class_name(*place->type));
    if (const auto* child = find_named(children, name)) {
      copy->add_child_place(name, *place->type, place->copy, (*child)->state_->clone);
    } else {
      *place->type == typeid(Buffer) ? copy->add_cell_place(copy->buffers, name)
                                     : copy->add_cell_place(copy->parameters, name);
    }
    detail::DeepCopy::of(place, [&, &name = name] { return copy->places[name]; });
  }
  return copy;
}

template <class Handle>
Handle Module::State::add_cell(std::string_view op, Named<Handle>& members, const std::string& name,
                               const Tensor& value, const Module& owner) {
  Handle member = add(op, members, name, as_cell<Handle>(value));
  add_cell_place(members, name);
  member.link().start(static_cast<CellHandle*>(&member), &owner, places[name]);
  return member;
}

Module::Module() : state_(std::make_shared<State>()), serial_(++handle_count) {}

Module::Module(const Module& other) : serial_(++handle_count) {
  link_.construct(this, other.link_, false);
  const std::shared_ptr<State> own = detail::DeepCopy::of(other.state_, [&] { return other.state_->twin(other); });
  take_state(other, false);
  state_ = own;
}

Module::Module(Module&& other) noexcept : serial_(++handle_count) {
  link_.construct(this, other.link_, true);
  take_state(other, true);
}

Module& Module::operator=(const Module& other) {
  if (this == &other) return *this;
  link_.assign(this, &other, other.link_, false);
  take_state(other, false);
  return *this;
}

Module& Module::operator=(Module&& other) {  // NOLINT(performance-noexcept-move-constructor)
  if (this == &other) return *this;
  link_.assign(this, &other, other.link_, true);
  take_state(other, true);
  return *this;
}

void Module::take_state(const Module& other, bool is_move) {
  if (state_) {
    for (const auto& [name, place] : state_->places) place->owner_overwritten(this);
    // A trace may have captured this handle. In a running module, it is more likely one of its locals.
    if (state_ != other.state_ && detail::current_tracer() == nullptr && State::running == nullptr) {
      state_->changed();
      if (state_->is_child && !other.state_->is_child) other.state_->overwritten = state_;
    }
  }
  state_ = other.state_;
  for (const auto& [name, place] : state_->places) {
    is_move ? place->owner_moved(&other, this) : place->owner_copied(&other, this);
  }
}

void Module::require_whole(const Module& child, const std::type_info& static_type) {
  if (typeid(child) == static_type) return;
  fail<TypeError>("add_module: a {} was passed as its base class, whose copy would lose its forward; pass it as itself",
                  child.Module::type_name());
}

void Module::add_module(const std::string& name, std::shared_ptr<Module> child) const {
  state_->require_acyclic(name, child.get());
  state_->add("add_module", state_->children, name, std::move(child))->state_->is_child = true;
}

void Module::note_cloner(Cloner clone) const { state_->clone = clone; }

void Module::link_child(const std::string& name, Module& member, Copier copy, Cloner clone) const {
  member.note_cloner(clone);
  state_->add_child_place(name, typeid(member), copy, clone);
  member.link_.start(&member, this, state_->places[name]);
}

Parameter Module::add_parameter(const std::string& name, const Tensor& value) const {
  return state_->add_cell("add_parameter", state_->parameters, name, value, *this);
}

Buffer Module::add_buffer(const std::string& name, const Tensor& value, bool persistent) const {
  Buffer buffer = state_->add_cell("add_buffer", state_->buffers, name, value, *this);
  if (!persistent) state_->transient_buffers.insert(name);
  return buffer;
}

void Module::set_parameter(const std::string& name, const Tensor& value) const {
  require_member(state_->parameters, "parameter", name, *this);
  state_->replace_cell(state_->parameters, name, value);
}

void Module::set_buffer(const std::string& name, const Tensor& value) const {
  require_member(state_->buffers, "buffer", name, *this);
  state_->replace_cell(state_->buffers, name, value);
}

void Module::set_module(const std::string& name, std::shared_ptr<Module> child) const {
  require_member(state_->children, "module", name, *this);
  state_->replace_child(name, std::move(child));
}

void Module::remove(const std::string& name) const {
  if (!state_->names.contains(name)) fail("remove: {} has no parameter, buffer or child '{}'", type_name(), name);
  state_->remove(name);
}

bool Module::has_member(const std::string& name) const { return state_->names.contains(name); }

Parameter Module::find_parameter(std::string_view name) const {
  state_->observe();
  const Parameter* found = find_named(state_->parameters, name);
  if (found != nullptr) return *found;
  Parameter computed;
  const auto rule = state_->weight_rules.find(name);
  if (rule == state_->weight_rules.end()) return computed;
  const detail::ModuleCall* call = State::running;
  const bool is_call = call != nullptr && call->module.state_ == state_;
  if (is_call && !call->weights.contains(rule->first)) call->weights[rule->first] = rule->second(*this, true);
  static_cast<Tensor&>(computed) = is_call ? call->weights[rule->first] : rule->second(*this, false);
  return computed;
}

Buffer Module::find_buffer(std::string_view name) const {
  state_->observe();
  const Buffer* found = find_named(state_->buffers, name);
  return found != nullptr ? *found : Buffer();
}

}  // namespace brim::nn
