#include "brim/framework/state/assumptions.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "brim/framework/runtime/fork.h"
#include "brim/framework/state/cell.h"
#include "brim/framework/tracing.h"

namespace brim {
namespace {

/// Guards the address that a watched handle shares with the traces.
detail::Mutex handles_mutex;

}  // namespace

void Tensor::report_use() const noexcept {
  if (detail::Tracer* tracer = detail::current_tracer()) tracer->assumptions().use_handle(*this);
}

void Tensor::end_watch() const noexcept {
  const std::lock_guard lock(handles_mutex);
  **watch_ = nullptr;
  delete watch_;
}

namespace detail {

std::atomic<int> traces_that_watch_handles = 0;

void Assumptions::read_setting(const std::shared_ptr<void>& setting, std::function<bool(const void*)> is_unchanged) {
  if (seen_.insert(setting.get()).second) reads_.push_back({setting, std::move(is_unchanged)});
}

void Assumptions::write_setting(const std::shared_ptr<void>& setting, std::function<void(void*)> repeat) {
  seen_.insert(setting.get());
  std::erase_if(writes_, [&](const auto& write) { return write.setting.lock() == setting; });
  writes_.push_back({setting, std::move(repeat)});
}

void Assumptions::watch_handles(Caller caller) {
  caller_ = caller;
  is_watching_ = true;
  ++traces_that_watch_handles;
}

void Assumptions::use_handle(const Tensor& handle) {
  const std::shared_ptr<TensorImpl>& value = handle.impl_;
  if (!is_watching_ || (value && value->tracer)) return;
  const std::lock_guard lock(handles_mutex);
  if (handle.watch_ == nullptr) handle.watch_ = new std::shared_ptr(std::make_shared<const Tensor*>(&handle));
  if (!seen_.insert(static_cast<const void*>(handle.watch_->get())).second) return;
  handles_.push_back(
      {*handle.watch_, value, value.get(), value && value->cell, value ? value->storage : nullptr, value});
}

void Assumptions::finish(bool undo) {
  if (std::exchange(is_watching_, false)) --traces_that_watch_handles;
  seen_.clear();
  std::erase_if(reads_, [](const auto& read) { return read.setting.expired(); });
  std::erase_if(writes_, [](const auto& write) { return write.setting.expired(); });

  std::vector<std::shared_ptr<TensorImpl>> dropped;  // freed after the lock, since they may own watched handles
  const std::lock_guard lock(handles_mutex);
  for (HandleUse& use : handles_) {
    const Tensor* handle = *use.handle;
    if (handle != nullptr && handle->impl_ != use.kept) {
      obstacle_ = "it assigns to a captured Tensor";
      if (undo) const_cast<Tensor*>(handle)->impl_.swap(use.kept);
    }
    dropped.push_back(std::move(use.kept));
  }
  std::erase_if(handles_, [](const HandleUse& use) { return *use.handle == nullptr; });
}

std::string Assumptions::change(Caller caller) const {
  const auto setting_holds = [](const auto& read) {
    const std::shared_ptr<void> setting = read.setting.lock();
    return setting && read.function(setting.get());
  };
  const auto handle_holds = [&](const HandleUse& use) {
    const Tensor* handle = *use.handle;
    // A module that is passed by value takes its members with it, and the next copy has the same ones.
    if (handle == nullptr) return caller.serial != caller_.serial && (use.address == nullptr || !use.value.expired());
    return handle->impl_.get() == use.address && (use.is_cell || caller.address == caller_.address);
  };
  if (!handles_.empty()) {
    const std::lock_guard lock(handles_mutex);
    if (!std::ranges::all_of(handles_, handle_holds)) return "a captured Tensor or layer";
  }
  if (!std::ranges::all_of(reads_, setting_holds)) return "a Setting, or a module's mode or members,";
  for (const auto& condition : conditions_) {
    if (std::string found = condition(); !found.empty()) return found;
  }
  return {};
}

bool Assumptions::hold_for_cells() const {
  // A model's weights push its cells out of the cache, and going through them would then take a while.
  const uint64_t changes = Cell::form_changes();
  const std::atomic_ref held_at(cells_held_at_);
  if (held_at == changes) return true;
  if (!std::ranges::all_of(cell_conditions_, [](const auto& still_true) { return still_true(); })) return false;
  held_at = changes;
  return true;
}

void Assumptions::repeat_writes() const {
  for (const auto& write : writes_) {
    if (const std::shared_ptr<void> setting = write.setting.lock()) write.function(setting.get());
  }
}

}  // namespace detail
}  // namespace brim
