#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "brim/framework/tensor.h"

namespace brim::detail {

class History;
class Storage;

/// The module handle through which a trace is made or called. Its copies share the trace, and not their members.
struct Caller {
  const void* address = nullptr;
  uint64_t serial = 0;  // tells apart the handles that have had that address
};

/// What a trace relies on besides its arguments, and what it does besides its graph.
class Assumptions {
 public:
  /// `change` names what no longer holds, or returns nothing.
  void add(std::function<std::string()> change) { conditions_.push_back(std::move(change)); }
  /// The dtype, shape or emptiness of a cell, which is checked while no other thread can change it.
  void add_for_cell(std::function<bool()> still_true) { cell_conditions_.push_back(std::move(still_true)); }
  /// The function did something that only tracing it again can repeat.
  void forbid_reuse(std::string reason) { obstacle_ = std::move(reason); }

  // Both take the setting's value. A read counts only if it is the trace's first use of that setting.
  void read_setting(const std::shared_ptr<void>& setting, std::function<bool(const void*)> is_unchanged);
  void write_setting(const std::shared_ptr<void>& setting, std::function<void(void*)> repeat);

  /// From here to `finish`, each Tensor handle that the trace uses must keep its value.
  void watch_handles(Caller caller);
  void use_handle(const Tensor& handle);
  /// Forgets the handles and settings that were the function's locals. With `undo`, the other handles get back the
  /// values that they had.
  void finish(bool undo = false);

  /// Why the trace cannot be used again. Empty if it can.
  const std::string& obstacle() const { return obstacle_; }
  /// What has changed since the trace. Empty if nothing has.
  std::string change(Caller caller) const;
  bool hold_for_cells() const;
  void repeat_writes() const;

  /// The leaves for which the function called `grad`.
  std::vector<std::weak_ptr<History>> gradient_targets;

 private:
  template <class Function>
  struct SettingUse {
    std::weak_ptr<void> setting;
    std::function<Function> function;
  };

  struct HandleUse {
    std::shared_ptr<const Tensor*> handle;  // null inside once it is destroyed
    std::weak_ptr<TensorImpl> value;
    const TensorImpl* address;
    bool is_cell;
    std::shared_ptr<Storage> storage;  // held, so that `+=` makes a new value
    std::shared_ptr<TensorImpl> kept;  // until `finish`
  };

  std::vector<std::function<std::string()>> conditions_;
  std::vector<std::function<bool()>> cell_conditions_;
  /// `Cell::form_changes` when they last held. Threads share it.
  alignas(8) mutable uint64_t cells_held_at_ = 0;
  std::vector<SettingUse<bool(const void*)>> reads_;
  std::vector<SettingUse<void(void*)>> writes_;
  std::vector<HandleUse> handles_;
  std::unordered_set<const void*> seen_;  // settings, and the `handle` of each HandleUse
  Caller caller_;
  bool is_watching_ = false;
  std::string obstacle_;
};

}  // namespace brim::detail
