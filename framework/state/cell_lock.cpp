#include "brim/framework/state/cell_lock.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "brim/framework/runtime/long_work.h"
#include "brim/framework/tracing.h"

namespace brim::detail {
namespace {

/// One queue for all cells, so that a lock gets all of its cells at once and no two can wait for each other.
struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<CellLock*> locks;  // oldest first
};

thread_local CellLock* own_lock = nullptr;
thread_local CellJournal* journal = nullptr;

Queue*& queue() {
  static Queue* shared = [] {
    // The threads that held locks do not exist in a forked child.
    pthread_atfork(nullptr, nullptr, [] { queue() = new Queue; });
    return new Queue;
  }();
  return shared;
}

/// `is_ready` is called with the queue locked.
template <class Predicate>
void wait_until(std::unique_lock<std::mutex> lock, const Predicate& is_ready) {
  if (is_ready()) return;
  lock.unlock();
  // The thread that is waited for may need an interpreter's lock in order to finish.
  run_long([&] {
    std::unique_lock waiting(queue()->mutex);
    queue()->changed.wait(waiting, is_ready);
  });
}

}  // namespace

Cells cells_of(std::span<const Tensor> tensors) {
  Cells cells;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.is_cell()) cells.push_back(tensor.impl().cell.get());
  }
  return cells;
}

Cells cells_of(const std::vector<std::pair<std::string, Tensor>>& named) {
  Cells cells;
  for (const auto& [name, cell] : named) cells.push_back(cell.impl().cell.get());
  return cells;
}

Cells gradient_cells(std::span<const Tensor> tensors) {
  Cells cells = cells_of(tensors);
  for (Cell*& cell : cells) cell = cell->gradient().get();
  return cells;
}

CellLock::CellLock(Cells written, Cells read) : written_(std::move(written)), read_(std::move(read)) {
  if (own_lock != nullptr || current_tracer() != nullptr || (written_.empty() && read_.empty())) return;
  std::unique_lock lock(queue()->mutex);
  queue()->locks.push_back(this);
  own_lock = this;
  wait_until(std::move(lock), [&] { return is_held_ = may_start(); });
  if (journal == nullptr) return;
  for (Cell* cell : written_) {
    if (cell->birth() < journal->start_) journal->old_values_.try_emplace(cell->shared_from_this(), cell->load());
  }
}

CellLock::~CellLock() {
  if (own_lock != this) return;
  own_lock = nullptr;
  const std::lock_guard lock(queue()->mutex);
  std::erase(queue()->locks, this);
  if (!queue()->locks.empty()) queue()->changed.notify_all();
}

bool CellLock::start_storing() {
  CellLock* own = own_lock;
  if (own == nullptr || own->is_storing_) return own != nullptr;
  std::unique_lock lock(queue()->mutex);
  own->is_storing_ = true;
  wait_until(std::move(lock), [&] { return own->may_store(); });
  return true;
}

bool CellLock::writes_any(const Cells& cells) {
  if (is_reader()) return false;
  if (written_set_.empty()) written_set_.insert(written_.begin(), written_.end());
  return std::any_of(cells.begin(), cells.end(), [&](const Cell* cell) { return written_set_.contains(cell); });
}

bool CellLock::may_start() {
  for (CellLock* earlier : queue()->locks) {
    if (earlier == this) break;
    if (earlier->is_reader() || (is_reader() && !earlier->is_storing_)) continue;
    if (earlier->writes_any(read_) || earlier->writes_any(written_) || writes_any(earlier->read_)) return false;
  }
  return true;
}

bool CellLock::may_store() {
  bool is_earlier = true;
  for (CellLock* other : queue()->locks) {
    is_earlier = is_earlier && other != this;
    if (other->is_reader() && (is_earlier || other->is_held_) && writes_any(other->read_)) return false;
  }
  return true;
}

CellJournal::CellJournal() : outer_(std::exchange(journal, this)) {}

CellJournal::~CellJournal() {
  journal = nullptr;
  for (const auto& [cell, value] : old_values_) cell->store(value);
  journal = outer_;
}

}  // namespace brim::detail
