#pragma once

#include <functional>

#include "brim/framework/state/cell.h"
#include "convert.h"

// What `x += y` and `x[i] = v` do to a Python tensor, so that no write is lost.
namespace brim::python {

/// The present value of `cell`, or None. For as long as the cell holds that value, changing the one changes the other.
nb::object snapshot_of(const std::shared_ptr<detail::Cell>& cell);
/// The same for several cells at one moment.
nb::typed<nb::dict, nb::str, Tensor> snapshots_of(const std::vector<std::pair<std::string, Tensor>>& cells);
/// The cell that a change to this Python tensor would reach, or null.
std::shared_ptr<detail::Cell> cell_behind(nb::handle self);
/// `x.data`
nb::object data_of(nb::handle self);
/// `iter(x)`. Its rows refuse a change that looks meant for `x`.
nb::object rows_of(const Tensor& x, int64_t count);

/// True if nothing but the running call holds it.
bool is_temporary(nb::handle object);

enum class Change : uint8_t { whole, item, kind };

/// Lets `change` give the tensor of a Python object a new value. One of `Change::kind` makes it a cell.
void update(nb::handle self, Change what, const std::function<void(Tensor&)>& change);

/// Remembers the Python tensors that had data and were given a new value under this thread's trace, and restores them.
class TracedUpdates {
 public:
  TracedUpdates();
  ~TracedUpdates();
  TracedUpdates(const TracedUpdates&) = delete;
  TracedUpdates& operator=(const TracedUpdates&) = delete;

  void add(nb::handle object) { originals_.emplace_back(nb::borrow(object), *tensor_in(object)); }
  /// True if one of them is no local of the function that has returned.
  bool outlive_the_call() const;

  static inline thread_local TracedUpdates* current = nullptr;

 private:
  TracedUpdates* outer_;
  std::vector<std::pair<nb::object, Tensor>> originals_;
};

}  // namespace brim::python
