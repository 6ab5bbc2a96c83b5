#pragma once

#include <memory>
#include <unordered_map>

#include "brim/framework/runtime/fork.h"
#include "brim/framework/tensor_impl.h"

namespace brim::detail {

/// A shared slot for a value. All state lives in cells, which is how a trace sees it. The slot may be empty.
class Cell : public std::enable_shared_from_this<Cell> {
 public:
  /// A local cell belongs to the trace that made it: it is no state of the program, so the tracer need not know it.
  Cell(Tensor value, bool is_local, uint64_t birth = next_birth())
      : value_(std::move(value)), birth_(birth), is_local_(is_local) {}

  // Under a trace, these two go to the tracer and leave the cell as it is.
  Tensor read();
  void write(const Tensor& value);

  /// The value that is really there, with the history of this leaf if it requires a gradient.
  Tensor load() const;
  void store(const Tensor& value);
  /// Empties it at the start of an update that will fill it again, without keeping readers out for that long.
  void drop_value();
  /// Locks the cell if `value` is its value and nothing but the two of them holds that memory, which the caller may
  /// then overwrite unseen. Otherwise the lock is empty.
  std::unique_lock<Mutex> lock_if_sole(const Tensor& value) const;
  uint64_t version() const;
  bool is_local() const { return is_local_; }
  /// Larger for a newer cell. A gradient's cell is as old as its owner.
  uint64_t birth() const { return birth_; }
  static uint64_t next_birth();
  /// How often any cell has been filled or emptied, or has changed its dtype, device, sizes or need of a gradient.
  static uint64_t form_changes();

  /// Null unless the cell requires a gradient.
  std::shared_ptr<History> leaf() const;
  /// It keeps the first one that it was given, and so its hooks, while it is frozen.
  void set_leaf(const std::shared_ptr<History>& leaf);
  /// The cell in which this one's gradient is added up.
  std::shared_ptr<Cell> gradient();

 private:
  /// With `mutex_` locked.
  void replace(const Tensor& value);

  mutable Mutex mutex_;
  Tensor value_;
  uint64_t version_ = 0;
  std::shared_ptr<History> leaf_;
  std::shared_ptr<History> first_leaf_;
  std::shared_ptr<Cell> gradient_;
  uint64_t birth_;
  bool is_local_;
};

/// Lets this thread's eager code run a second time with the same results and no effect. It lasts until it is destroyed.
class CellValues {
 public:
  using Map = std::unordered_map<std::shared_ptr<Cell>, Tensor>;
  enum class Use : uint8_t {
    note,    // the map receives the first value that is read from each cell
    repeat,  // the map stands in for the cells, for reads and for writes
  };

  CellValues(Map& values, Use use);
  ~CellValues();
  CellValues(const CellValues&) = delete;
  CellValues& operator=(const CellValues&) = delete;

  Tensor read(Cell& cell);
  void write(Cell& cell, const Tensor& value);

 private:
  Map& values_;
  Use use_;
  CellValues* outer_;
};

/// A handle to a new cell that holds `value` and requires no gradient.
Tensor make_cell(const Tensor& value);

/// Replaces a cell's value with one of another dtype or device, for all its handles.
void retype_cell(const Tensor& cell, const Tensor& value);

}  // namespace brim::detail
