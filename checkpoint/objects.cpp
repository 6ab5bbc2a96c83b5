#include "brim/checkpoint/objects.h"

#include <exception>

#include "brim/framework/tensor_impl.h"
#include "brim/nn/cells.h"
#include "brim/nn/class_name.h"

namespace brim::detail {
namespace {

using optim::Optimizer;
using optim::lr_scheduler::LRScheduler;
using Restore = std::function<void()>;

void match(const std::string& name, Tensor& saved, const Tensor& present) {
  check(saved.dtype() == present.dtype() && saved.sizes() == present.sizes(), "'{}' is {} in the file, and {} here",
        name, array_of(saved), array_of(present));
  saved = saved.to(present.device());
}

void match_all(TensorDict& saved, const TensorDict& present) {
  nn::IncompatibleKeys keys;
  for (const auto& [name, value] : present) {
    if (!saved.contains(name)) keys.missing_keys.push_back(name);
  }
  for (const auto& [name, value] : saved) {
    if (!present.contains(name)) keys.unexpected_keys.push_back(name);
  }
  require_all_paired("the file's tensors are not this object's", keys);
  for (auto& [name, value] : saved) match(name, value, present.at(name));
}

int64_t count_field(const Json& description, const char* key) {
  const int64_t count = to_integer(field(description, key), key);
  check(count >= 0 && count < std::numeric_limits<int64_t>::max(), "'{}' is out of range: {}", key, count);
  return count;
}

// Modules and lone cells. Their gradients count too, since they may be adding up over several batches.

ObjectState state_of_cells(const char* kind, const nn::Named<Tensor>& cells) {
  ObjectState state{{{"kind", kind}}, snapshot(cells)};
  for (const auto& [name, cell] : cells) {
    if (cell.grad().defined()) state.gradients[name] = cell.grad().detach();
  }
  return state;
}

Restore prepare_cells(nn::Named<Tensor> cells, ObjectState saved) {
  match_all(saved.tensors, snapshot(cells));
  for (auto& [name, gradient] : saved.gradients) {
    check(saved.tensors.contains(name), "the file has a gradient for '{}', and no value", name);
    match(name + ".grad", gradient, saved.tensors.at(name));
  }
  return [cells = std::move(cells), saved = std::move(saved)] {
    for (const auto& [name, cell] : cells) {
      cell.assign(saved.tensors.at(name));
      cell.set_grad(saved.gradients.contains(name) ? saved.gradients.at(name) : Tensor());
    }
  };
}

ObjectState present_state(const nn::Module* module) { return state_of_cells("module", module->named_state()); }
Restore prepare(const nn::Module* module, ObjectState saved) {
  return prepare_cells(module->named_state(), std::move(saved));
}

ObjectState present_state(const Tensor& cell) { return state_of_cells("cell", {{"value", cell}}); }
Restore prepare(const Tensor& cell, ObjectState saved) { return prepare_cells({{"value", cell}}, std::move(saved)); }

// Optimizers and schedules.

/// Calls `visit(name, option)` for the options that JSON can hold. The rate is among the tensors.
void visit_options(const Fields& options, const auto& visit) {
  const auto visit_as = [&]<class... Types>(const Field& option, std::type_identity<std::tuple<Types...>> /*types*/) {
    ((option.as<Types>() != nullptr ? visit(std::string(option.name), *option.as<Types>()) : void()), ...);
  };
  using Saved = std::tuple<bool, int, int64_t, float, double, std::pair<double, double>, std::array<double, 3>,
                           std::string, std::optional<int64_t>, std::optional<std::string>>;
  for (const Field& option : options) {
    if (option.name != "lr") visit_as(option, std::type_identity<Saved>());
  }
}

/// Adam with decoupled decay is AdamW, however it was made.
std::string kind_of(const Optimizer& optimizer) {
  const bool is_adamw = typeid(optimizer) == typeid(optim::Adam) &&
                        dynamic_cast<const optim::Adam&>(optimizer).options().decoupled_weight_decay;
  return is_adamw ? "AdamW" : class_name(typeid(optimizer));
}

ObjectState present_state(const Optimizer* optimizer) {
  // Moments follow their parameter's dtype and device only at a step or a load.
  optimizer->load_state_dict(optimizer->state_dict());
  Json groups = Json::array();
  for (size_t group = 0; group < optimizer->group_count(); ++group) {
    Json& saved = groups.emplace_back(Json::object());
    optimizer->read_options(group, [&](const Fields& options) {
      visit_options(options, [&](const std::string& name, const auto& option) {
        if constexpr (requires { option.has_value(); }) {
          saved[name] = option ? Json(*option) : Json();
        } else {
          saved[name] = option;
        }
      });
    });
  }
  return {{{"kind", kind_of(*optimizer)}, {"param_groups", groups}}, optimizer->state_dict()};
}

void take_options(const Fields& options, const Json& saved) {
  visit_options(options, [&](const std::string& name, auto& option) {
    try {
      const Json& value = field(saved, name.c_str());
      if constexpr (requires { option.has_value(); }) {
        value.is_null() ? option.reset() : static_cast<void>(value.get_to(option.emplace()));
      } else {
        value.get_to(option);
      }
    } catch (const Json::exception&) {
      fail("'{}' cannot be {}", name, dump_json(saved[name]));
    }
  });
}

Restore prepare(const Optimizer* optimizer, ObjectState saved) {
  const Json& groups = list_field(saved.description, "param_groups");
  check(groups.size() == optimizer->group_count(), "it has {} groups of parameters in the file, and {} here",
        groups.size(), optimizer->group_count());
  match_all(saved.tensors, optimizer->state_dict());
  std::vector<Restore> options;
  for (size_t group = 0; group < groups.size(); ++group) {
    // Format 1 lets a group list no options at all.
    if (groups[group] == Json::object()) continue;
    options.push_back(
        optimizer->edit_options(group, [&](const Fields& fields) { take_options(fields, groups[group]); }));
  }
  return [optimizer, options, tensors = std::move(saved.tensors)] {
    for (const Restore& restore : options) restore();
    // With the cells that the options may have added.
    TensorDict state = tensors;
    state.merge(optimizer->state_dict());
    optimizer->load_state_dict(state);
  };
}

ObjectState present_state(const LRScheduler* schedule) {
  return {{{"kind", class_name(typeid(*schedule))}}, schedule->state_dict()};
}

Restore prepare(const LRScheduler* schedule, ObjectState saved) {
  saved.tensors = schedule->with_later_groups(std::move(saved.tensors));
  match_all(saved.tensors, schedule->state_dict());
  return [schedule, tensors = std::move(saved.tensors)] { schedule->load_state_dict(tensors); };
}

// Objects of another language.

ObjectState present_state(const ForeignState& object) {
  return {{{"kind", object.kind}, {"value", object.text}}, object.tensors};
}

Restore prepare(const ForeignState& object, const ObjectState& saved) {
  return object.prepare(string_field(saved.description, "value"), saved.tensors);
}

// Loaders.

/// That of all shards together, so that another number of them can go on with a pass.
int64_t whole_batch_size(const Batches& loader) { return loader.options().batch_size * loader.shard().count; }

bool is_permutation(const Tensor& order, int64_t count) {
  if (order.dtype() != int64 || order.sizes() != Ints{count}) return false;
  std::vector<bool> seen(count);
  for (const int64_t sample : order.to_vector<int64_t>()) {
    if (sample < 0 || sample >= count || seen[sample]) return false;
    seen[sample] = true;
  }
  return true;
}

ObjectState present_state(const Batches& loader) {
  const bool is_interrupted = std::current_exception() != nullptr || std::uncaught_exceptions() > 0;
  const auto [epoch, taken, order, seed] = (is_interrupted ? loader.interrupted() : loader).position();
  ObjectState state{{{"kind", "loader"}, {"samples", loader.samples()}, {"epoch", epoch}}};
  if (taken) state.description.update({{"batches_taken", *taken}, {"batch_size", whole_batch_size(loader)}});
  if (order.defined()) state.tensors["order"] = order;
  if (seed.defined()) state.tensors["seed"] = seed;
  return state;
}

Restore prepare(const Batches& loader, ObjectState saved) {
  const auto require_same = [&](const char* key, int64_t present) {
    const int64_t count = count_field(saved.description, key);
    check(count == present, "'{}' is {} in the file, and {} here", key, count, present);
  };
  require_same("samples", loader.samples());
  Batches::Position position{count_field(saved.description, "epoch")};
  if (saved.description.contains("batches_taken")) {
    require_same("batch_size", whole_batch_size(loader));
    const int64_t taken = count_field(saved.description, "batches_taken");
    check(taken <= loader.size(), "{} batches were taken, and a pass has only {} here", taken, loader.size());
    position = {position.epoch, taken, saved.tensors["order"], saved.tensors["seed"]};
    const Tensor& seed = position.seed;
    check(loader.is_lazy() ? seed.defined() && seed.dtype() == int64 && seed.ndim() == 0 : !seed.defined(),
          "one of the two loaders reads a dataset, and the other cuts tensors");
    check(position.order.defined() == loader.options().shuffle, "'shuffle' is {} in the file, and {} here",
          position.order.defined(), loader.options().shuffle);
    check(!position.order.defined() || is_permutation(position.order, loader.samples()),
          "'order' does not list each of the {} samples once", loader.samples());
  }
  return [loader, position] { loader.resume_at(position); };
}

}  // namespace

ObjectState state_of(const Stateful& object) {
  return std::visit([](const auto& known) { return present_state(known); }, object);
}

Restore prepare_to_restore(const Stateful& object, ObjectState saved) {
  const std::string kind = state_of(object).description["kind"];
  const std::string& saved_kind = string_field(saved.description, "kind");
  check(saved_kind == kind, "its kind is {} in the file, and {} here", saved_kind, kind);
  return std::visit([&](const auto& known) { return prepare(known, std::move(saved)); }, object);
}

}  // namespace brim::detail
