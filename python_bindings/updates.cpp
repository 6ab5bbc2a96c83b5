#include "updates.h"

#include <unordered_map>

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/tracing.h"

namespace brim::python {

/// Where a tensor was taken from: a cell, or as a row from another tensor.
struct Origin {
  std::weak_ptr<detail::Cell> cell;
  Tensor cell_value;
  bool is_row = false;
  std::weak_ptr<void> iteration;
};

namespace {

using namespace detail;

/// Guarded by the GIL, and never destroyed, since tensors may outlive it.
std::unordered_map<const Cell*, std::weak_ptr<Origin>>& latest_origins() {
  static auto* origins = new std::unordered_map<const Cell*, std::weak_ptr<Origin>>;
  return *origins;
}

Tensor without_history(const Tensor& value) { return value.impl().history ? value.detach() : value; }

Handle& handle_of(nb::handle object) {
  if (tensor_in(object) == nullptr) wrong_type("a tensor", object);
  return *nb::inst_ptr<Handle>(object);
}

nb::object with_origin(Tensor value, std::shared_ptr<Origin> origin) {
  nb::object object = nb::cast(std::move(value));
  handle_of(object).origin = std::move(origin);
  return object;
}

bool is_same_value(const Tensor& a, const Tensor& b) {
  if (!a.defined() || a.impl().tracer != b.impl().tracer) return false;
  if (is_symbolic(a)) return a.impl().graph_value == b.impl().graph_value;
  return array_of(a).data == array_of(b).data && array_of(a).strides == array_of(b).strides;
}

/// The snapshots of one value share an origin, so that a change through one does not cut off the others.
nb::object snapshot(const std::shared_ptr<Cell>& cell, const Tensor& value) {
  if (!value.defined()) return nb::none();
  std::weak_ptr<Origin>& latest = latest_origins()[cell.get()];
  std::shared_ptr<Origin> origin = latest.lock();
  if (!origin || origin->cell.lock() != cell || !is_same_value(value, origin->cell_value)) {
    latest = origin = std::shared_ptr<Origin>(new Origin{cell, value}, [key = cell.get()](const Origin* spent) {
      delete spent;
      if (latest_origins()[key].expired()) latest_origins().erase(key);
    });
  }
  return with_origin(without_history(value), origin);
}

}  // namespace

bool is_temporary(nb::handle object) {
  if (Py_REFCNT(object.ptr()) != 1) return false;
  const nb::handle frame = Py_Version >= 0x030E0000 ? reinterpret_cast<PyObject*>(PyEval_GetFrame()) : nullptr;
  if (!frame) return true;
  // From Python 3.14 the interpreter borrows from a frame's variables, so the one reference may be such a variable.
  const nb::list variables(frame.attr("f_locals").attr("values")());
  return std::none_of(variables.begin(), variables.end(), [&](nb::handle value) { return value.is(object); });
}

nb::object snapshot_of(const std::shared_ptr<Cell>& cell) { return snapshot(cell, cell->read()); }

nb::typed<nb::dict, nb::str, Tensor> snapshots_of(const std::vector<std::pair<std::string, Tensor>>& cells) {
  Tensors values;
  {
    const CellLock lock({}, cells_of(cells));
    for (const auto& [name, cell] : cells) values.push_back(cell.value());
  }
  nb::dict result;
  for (size_t i = 0; i < cells.size(); ++i) {
    result[nb::cast(cells[i].first)] = snapshot(cells[i].second.impl().cell, values[i]);
  }
  return result;
}

std::shared_ptr<Cell> cell_behind(nb::handle self) {
  const std::shared_ptr<Origin>& origin = handle_of(self).origin;
  std::shared_ptr<Cell> cell = origin ? origin->cell.lock() : nullptr;
  return cell && is_same_value(cell->load(), origin->cell_value) ? cell : nullptr;
}

nb::object data_of(nb::handle self) {
  const Handle& handle = handle_of(self);
  if (handle.tensor.is_cell()) return snapshot_of(handle.tensor.impl().cell);
  return with_origin(handle.tensor.detach(), handle.origin);
}

nb::object rows_of(const Tensor& x, int64_t count) {
  const auto iteration = std::make_shared<int>();
  const auto origin = std::make_shared<Origin>(Origin{.is_row = true, .iteration = iteration});
  const auto row = [value = x.value(), origin, iteration](int64_t i) { return with_origin(value[i], origin); };
  const nb::object builtins = nb::module_::import_("builtins");
  return builtins.attr("map")(nb::cpp_function(row), builtins.attr("range")(count));
}

void update(nb::handle self, Change what, const std::function<void(Tensor&)>& change) {
  Handle& handle = handle_of(self);
  Tensor& tensor = handle.tensor;
  const std::shared_ptr<Origin> origin = what == Change::kind ? nullptr : handle.origin;
  // After `q, k, v = x` the iteration is over, and `q *= 2` is as plain as it is for any other name.
  check(!origin || !origin->is_row || (what == Change::whole && origin->iteration.expired()),
        "a row that comes from iterating over a tensor is a value, so this change would not reach that tensor; write "
        "x[i] += v or x[i, j] = v, or change row.copy()");
  std::shared_ptr<Cell> cell = origin ? origin->cell.lock() : nullptr;
  check(what != Change::item || cell || tensor.is_cell() || !is_temporary(self),
        "this assignment would be lost, because nothing holds the tensor that it changes; write x[i, j] = v for "
        "x[i][j] = v, and x[i] += v for x[i].add_(v)");
  if (TracedUpdates::current != nullptr && !tensor.is_cell() && !is_symbolic(tensor)) TracedUpdates::current->add(self);

  const CellLock lock(cell ? Cells{cell.get()} : cells_of({&tensor, 1}));
  if (cell && !is_same_value(cell->read(), origin->cell_value)) cell = nullptr;
  if (cell) tensor = without_history(origin->cell_value);
  change(tensor);
  if (cell) {
    cell->write(tensor);
    origin->cell_value = cell->read();
  } else if (!origin || !origin->is_row) {
    handle.origin = nullptr;
  }
}

TracedUpdates::TracedUpdates() : outer_(std::exchange(current, this)) {}

TracedUpdates::~TracedUpdates() {
  current = outer_;
  for (auto& [object, value] : originals_) *tensor_in(object) = std::move(value);
}

bool TracedUpdates::outlive_the_call() const {
  const auto is_held = [](const auto& entry) { return Py_REFCNT(entry.first.ptr()) > 1; };
  if (std::none_of(originals_.begin(), originals_.end(), is_held)) return false;
  PyGC_Collect();
  return std::any_of(originals_.begin(), originals_.end(), is_held);
}

}  // namespace brim::python
