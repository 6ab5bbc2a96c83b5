// What `brim._watch` needs in order to see the state that traced Python code uses.

#include "bindings.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/graph/trace/recorder.h"
#include "updates.h"

namespace brim::python {
namespace {

using namespace detail;

/// Under a trace, tells the object's `_note_read` of each attribute that is looked up.
PyObject* watched_attribute(PyObject* self, PyObject* name) {
  thread_local bool is_noting = false;
  if (current_tracer() != nullptr && !is_noting) {
    is_noting = true;
    const nb::object noted = nb::steal(PyObject_CallMethod(self, "_note_read", "O", name));
    is_noting = false;
    if (!noted.is_valid()) return nullptr;
  }
  return PyObject_GenericGetAttr(self, name);
}

// Not a class of nanobind's, whose metaclass would stop users from deriving a module from an ABC too.
nb::object watched_type() {
  static PyType_Slot slots[] = {{Py_tp_getattro, reinterpret_cast<void*>(watched_attribute)}, {0, nullptr}};
  static PyType_Spec spec{"brim._core.detail.Watched", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                          slots};
  return nb::steal(PyType_FromSpec(&spec));
}

/// Equal for as long as the tensor is unchanged, if another handle keeps its value alive.
nb::object tensor_state(const Tensor& x) {
  const auto identity = reinterpret_cast<intptr_t>(&x.impl());
  if (!may_change(x)) return nb::make_tuple(identity, loan_count(x));
  const TracerScope untraced(nullptr);
  const Tensor dense = x.readable(x.dtype());
  return nb::make_tuple(identity, nb::bytes(dense.data(), array_of(dense).bytes()));
}

nb::int_ id_of(const Cell* cell) { return nb::int_(reinterpret_cast<intptr_t>(cell)); }

/// Those that the running trace has used so far.
nb::set traced_cells() {
  const Dataflow& flow = dynamic_cast<const Recorder&>(*current_tracer()).flow();
  nb::set cells;
  for (const CellValue& read : flow.reads) cells.add(id_of(read.cell.get()));
  for (const CellValue& write : flow.writes) cells.add(id_of(write.cell.get()));
  return cells;
}

/// Those that a function can reach through this argument.
nb::set argument_cells(nb::handle argument) {
  nb::set cells;
  if (const std::shared_ptr<Cell> cell = from<Tensor>(argument).impl().cell) {
    cells.add(id_of(cell.get()));
    cells.add(id_of(cell->gradient().get()));
  } else if (const std::shared_ptr<Cell> behind = cell_behind(argument)) {
    cells.add(id_of(behind.get()));
  }
  return cells;
}

}  // namespace

void bind_watching(Scopes& scopes) {
  nb::module_& detail = scopes.detail;
  detail.attr("Watched") = watched_type();
  detail.def("call_with_hook", call_with_hook);
  detail.def("tensor_state", tensor_state);
  detail.def("traced_cells", traced_cells);
  detail.def("argument_cells", argument_cells);
  detail.def("is_traced", [](const Tensor& x) { return is_symbolic(x); });
  detail.def("assume", [](const nb::callable& change) {
    current_tracer()->assumptions().add([change] { return nb::cast<std::string>(change()); });
  });
  detail.def("forbid_reuse", [](const std::string& reason) { current_tracer()->assumptions().forbid_reuse(reason); });
}

}  // namespace brim::python
