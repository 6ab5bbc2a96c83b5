// What `brim._watch` needs in order to see the state that traced Python code uses.

#include "bindings.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/graph/trace/recorder.h"
#include "updates.h"

namespace brim::python {
namespace {

using namespace detail;

/// Tells an object of each line that is about to run. It stands in front of a debugger's or a coverage tool's hook,
/// which `sys.settrace` could only replace.
class LineHook {
 public:
  explicit LineHook(nb::handle listener)
      : enter_(listener.attr("enter")),
        line_(listener.attr("line")),
        earlier_(PyThreadState_Get()->c_tracefunc),
        earlier_argument_(nb::borrow(PyThreadState_Get()->c_traceobj)),
        outer_(std::exchange(current, this)) {
    PyEval_SetTrace(on_event, earlier_argument_.ptr());
  }
  ~LineHook() {
    const nb::error_scope pending;
    if (is_installed()) PyEval_SetTrace(earlier_, earlier_argument_.ptr());
    current = outer_;
  }
  LineHook(const LineHook&) = delete;
  LineHook& operator=(const LineHook&) = delete;

  static bool is_installed() { return PyThreadState_Get()->c_tracefunc == on_event; }

 private:
  /// What `enter` returns for a frame. A muted one is skipped together with all that it calls.
  enum Mode : int { followed, skipped, muted };

  static int on_event(PyObject* argument, PyFrameObject* frame, int event, PyObject* value) {
    try {
      current->note(reinterpret_cast<PyObject*>(frame), event);
    } catch (nb::python_error& error) {
      error.restore();
      return -1;
    }
    const Py_tracefunc earlier = current->earlier_;
    return earlier != nullptr && earlier != on_event ? earlier(argument, frame, event, value) : 0;
  }

  void note(nb::handle frame, int event) {
    const Mode mode = modes_.empty() ? skipped : modes_.back();
    if (event == PyTrace_CALL)
      modes_.push_back(mode == muted ? muted : static_cast<Mode>(nb::cast<int>(enter_(frame))));
    if (event == PyTrace_RETURN && !modes_.empty()) modes_.pop_back();
    if (event == PyTrace_LINE && mode == followed) line_(frame);
  }

  static inline thread_local LineHook* current = nullptr;

  nb::object enter_;
  nb::object line_;
  Py_tracefunc earlier_;
  nb::object earlier_argument_;
  LineHook* outer_;
  std::vector<Mode> modes_;
};

/// Also returns whether every line was seen, which is not so if the function has started a debugger.
nb::tuple call_with_hook(nb::handle listener, nb::handle function) {
  const LineHook hook(listener);
  const nb::object result = function();
  return nb::make_tuple(result, LineHook::is_installed());
}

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
