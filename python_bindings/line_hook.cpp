// A debugger or a coverage tool must go on working meanwhile, and `sys.settrace` would replace its hook.

#include <utility>
#include <vector>

#include "bindings.h"

namespace brim::python {
namespace {

/// This thread's innermost one gets the events.
class LineListener {
 public:
  explicit LineListener(nb::handle listener)
      : enter_(listener.attr("enter")), line_(listener.attr("line")), outer_(std::exchange(current, this)) {}
  ~LineListener() { current = outer_; }
  LineListener(const LineListener&) = delete;
  LineListener& operator=(const LineListener&) = delete;

  void enter() { modes_.push_back(is_in(muted) ? muted : static_cast<Mode>(nb::cast<int>(enter_(frame())))); }
  void leave() {
    if (!modes_.empty()) modes_.pop_back();
  }
  void line() {
    if (is_in(followed)) line_(frame());
  }

  static inline thread_local LineListener* current = nullptr;

 private:
  /// What `enter` returns for a frame. A muted one is skipped together with all that it calls.
  enum Mode : int { followed, skipped, muted };

  static nb::handle frame() { return reinterpret_cast<PyObject*>(PyEval_GetFrame()); }
  bool is_in(Mode mode) const { return !modes_.empty() && modes_.back() == mode; }

  nb::object enter_;
  nb::object line_;
  LineListener* outer_;
  std::vector<Mode> modes_;
};

#if PY_VERSION_HEX >= 0x030C0000

/// A tool of `sys.monitoring`, which serves all threads, and so lasts while any of them traces.
class LineEvents {
 public:
  LineEvents() {
    // The other numbers are set aside for debuggers, coverage and optimizers.
    for (const int number : {4, 3, 2}) {
      if (tool < 0 && monitoring_.attr("get_tool")(number).is_none()) start(number);
    }
    ++users;
  }
  ~LineEvents() {
    if (--users > 0 || tool < 0) return;
    const nb::error_scope pending;
    Py_XDECREF(PyObject_CallMethod(monitoring_.ptr(), "set_events", "ii", tool, 0));
    Py_XDECREF(PyObject_CallMethod(monitoring_.ptr(), "free_tool_id", "i", std::exchange(tool, -1)));
  }
  LineEvents(const LineEvents&) = delete;
  LineEvents& operator=(const LineEvents&) = delete;

  static bool are_on() { return tool >= 0; }

 private:
  void start(int number) const {
    monitoring_.attr("use_tool_id")(number, "brim");
    tool = number;
    int all = 0;
    const auto on = [&](const char* name, void (LineListener::*method)()) {
      const auto callback = [method](const nb::args& given) {
        // Only a jump has two offsets. One that goes back may start a loop of a single line again.
        const bool jumps_ahead = method == &LineListener::line && given.size() == 3 && given[2] > given[1];
        if (LineListener::current != nullptr && !jumps_ahead) (LineListener::current->*method)();
      };
      const int event = nb::cast<int>(monitoring_.attr("events").attr(name));
      monitoring_.attr("register_callback")(tool, event, nb::cpp_function(callback));
      all |= event;
    };
    for (const char* name : {"PY_START", "PY_RESUME", "PY_THROW"}) on(name, &LineListener::enter);
    for (const char* name : {"PY_RETURN", "PY_YIELD", "PY_UNWIND"}) on(name, &LineListener::leave);
    for (const char* name : {"LINE", "JUMP"}) on(name, &LineListener::line);
    monitoring_.attr("set_events")(tool, all);
  }

  static inline int tool = -1;
  static inline int users = 0;

  nb::object monitoring_ = nb::module_::import_("sys").attr("monitoring");
};

#else

/// Stands in front of the thread's trace function, which the stable ABI cannot reach.
class LineEvents {
 public:
  LineEvents() : argument_(nb::borrow(PyThreadState_Get()->c_traceobj)), is_outermost_(!are_on()), outer_(earlier) {
    if (is_outermost_) earlier = PyThreadState_Get()->c_tracefunc;
    PyEval_SetTrace(on_event, argument_.ptr());
  }
  ~LineEvents() {
    const nb::error_scope pending;
    if (is_outermost_ && are_on()) PyEval_SetTrace(earlier, argument_.ptr());
    earlier = outer_;
  }
  LineEvents(const LineEvents&) = delete;
  LineEvents& operator=(const LineEvents&) = delete;

  static bool are_on() { return PyThreadState_Get()->c_tracefunc == on_event; }

 private:
  static int on_event(PyObject* argument, PyFrameObject* frame, int event, PyObject* value) {
    try {
      if (event == PyTrace_CALL) LineListener::current->enter();
      if (event == PyTrace_RETURN) LineListener::current->leave();
      if (event == PyTrace_LINE) LineListener::current->line();
    } catch (nb::python_error& error) {
      error.restore();
      return -1;
    }
    return earlier != nullptr ? earlier(argument, frame, event, value) : 0;
  }

  static inline thread_local Py_tracefunc earlier = nullptr;

  nb::object argument_;
  bool is_outermost_;
  Py_tracefunc outer_;
};

#endif

}  // namespace

nb::tuple call_with_hook(nb::handle listener, nb::handle function) {
  LineListener listening(listener);  // NOLINT(misc-const-correctness): events change it
  const LineEvents events;
  const bool were_on = LineEvents::are_on();
  const nb::object result = function();
  return nb::make_tuple(result, were_on && LineEvents::are_on());
}

}  // namespace brim::python
