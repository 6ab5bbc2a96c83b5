#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "brim/framework/state/cell.h"

namespace brim::detail {

using Cells = SmallVector<Cell*, 8>;

/// The cells among `tensors`.
Cells cells_of(std::span<const Tensor> tensors);
Cells cells_of(const std::vector<std::pair<std::string, Tensor>>& named);
/// The cells that hold their gradients.
Cells gradient_cells(std::span<const Tensor> tensors);

/// Makes an update of several cells one step to other threads. Where one writes a cell that another uses, they run
/// in the order in which they asked, and otherwise side by side.
///
/// A lock that writes nothing waits only while an update stores its results, and should be held just for reading.
/// Under a trace, or inside another lock, it does nothing: so the outermost one must name every cell.
class CellLock {
 public:
  explicit CellLock(Cells written, Cells read = {});
  ~CellLock();
  CellLock(const CellLock&) = delete;
  CellLock& operator=(const CellLock&) = delete;

  /// Called before this thread changes a cell. It keeps readers out until the lock ends.
  /// False if the thread holds no lock.
  static bool start_storing();

 private:
  bool is_reader() const { return written_.empty(); }
  bool writes_any(const Cells& cells);
  bool may_start();
  bool may_store();

  Cells written_;
  Cells read_;
  std::unordered_set<const Cell*> written_set_;  // made when another lock is met
  bool is_held_ = false;
  bool is_storing_ = false;
};

/// Gives back their values, when it is destroyed, to the cells that this thread has written since it was made.
class CellJournal {
 public:
  CellJournal();
  ~CellJournal();
  CellJournal(const CellJournal&) = delete;
  CellJournal& operator=(const CellJournal&) = delete;

  /// Leaves out the cells that are newer than the journal.
  const std::unordered_map<std::shared_ptr<Cell>, Tensor>& old_values() const { return old_values_; }

 private:
  friend class CellLock;

  CellJournal* outer_;
  uint64_t start_ = Cell::next_birth();
  std::unordered_map<std::shared_ptr<Cell>, Tensor> old_values_;
};

}  // namespace brim::detail
