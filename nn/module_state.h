#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>

#include "brim/framework/state/setting.h"
#include "brim/graph/trace/hybrid_cache.h"
#include "brim/nn/module.h"

namespace brim::nn {

/// What the copies of a module share.
struct Module::State : std::enable_shared_from_this<State> {
  Named<Parameter> parameters;
  Named<Buffer> buffers;
  std::set<std::string> transient_buffers;
  Named<std::shared_ptr<Module>> children;
  std::set<std::string> names;  // of the members of all three kinds
  std::map<std::string, std::shared_ptr<detail::Place>> places;
  Setting<bool> training = true;
  bool is_mode_chosen = false;  // by `train` or `eval`, on this module or on one that holds it
  Setting<uint64_t> revision = 0;
  std::atomic<bool> is_child = false;
  // A copy of a member is not replaced together with it. These two show when such a copy is still in use.
  std::weak_ptr<const State> former_parent;
  std::weak_ptr<const State> overwritten;             // what a handle held before it was given this
  std::shared_ptr<const detail::HybridCache> traces;  // null unless hybridized
  bool is_exact = false;
  Cloner clone = nullptr;  // of the handle in its parent's list
  std::vector<std::shared_ptr<const ForwardPreHook>> pre_hooks;
  std::vector<std::shared_ptr<const ForwardHook>> hooks;
  std::map<std::string, detail::WeightRule, std::less<>> weight_rules;

  /// The innermost module that this thread is calling.
  static inline thread_local const detail::ModuleCall* running = nullptr;

  /// Makes the running trace, if any, last only until the next `changed`.
  void observe() const { revision.get(); }
  void changed() const { revision.set(revision.get() + 1); }
  /// Refuses a name that is malformed or taken.
  template <class T>
  const T& add(std::string_view op, Named<T>& members, const std::string& name, T member);
  void remove(const std::string& name);
  /// True for this module and its descendants.
  bool contains(const State& other) const;
  void require_listed_in(const Module& self, const Module& calling) const;
  void require_acyclic(const std::string& name, const Module* child) const;

  /// Within a `DeepCopy`.
  std::shared_ptr<State> twin(const Module& self) const;
  template <class Hook>
  HookHandle add_hook(std::vector<std::shared_ptr<const Hook>> State::* list, Hook hook);

  void add_child_place(const std::string& name, const std::type_info& type, Copier copy, Cloner make);
  template <class Handle>
  void add_cell_place(Named<Handle>& members, const std::string& name);
  void replace_child(const std::string& name, std::shared_ptr<Module> child);
  template <class Handle>
  void replace_cell(Named<Handle>& members, const std::string& name, const Tensor& value);
  /// The handle that `add_parameter` or `add_buffer` returns to `owner`.
  template <class Handle>
  Handle add_cell(std::string_view op, Named<Handle>& members, const std::string& name, const Tensor& value,
                  const Module& owner);
};

}  // namespace brim::nn
