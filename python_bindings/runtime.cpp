// Errors, the interpreter's lock, threads and memory.

#include <cxxabi.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "bindings.h"
#include "brim/backends/cuda/api.h"
#include "brim/framework/origin.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/random.h"

namespace brim::python {
namespace {

using detail::run_long;

PyObject* index_error = nullptr;
PyObject* file_error = nullptr;
PyObject* unsupported_error = nullptr;

PyObject* python_class(const Error& error) {
  if (dynamic_cast<const IndexError*>(&error) != nullptr) return index_error;
  if (dynamic_cast<const UnsupportedError*>(&error) != nullptr) return unsupported_error;
  if (dynamic_cast<const ValueError*>(&error) != nullptr) return PyExc_ValueError;
  if (dynamic_cast<const TypeError*>(&error) != nullptr) return PyExc_TypeError;
  if (dynamic_cast<const FileError*>(&error) != nullptr) return file_error;
  if (dynamic_cast<const MemoryError*>(&error) != nullptr) return PyExc_MemoryError;
  return PyExc_RuntimeError;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // A message may quote a name from a file, which need not be UTF-8.
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    PyErr_SetObject(python_class(error), nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace")).ptr());
  }
}

PyObject* new_value_error(const char* name, PyObject* other_base, const char* doc) {
  const nb::tuple bases = nb::make_tuple(nb::handle(other_base), nb::handle(PyExc_ValueError));
  return PyErr_NewExceptionWithDoc(name, doc, bases.ptr(), nullptr);
}

std::atomic<int> unlocked_calls = 0;
thread_local bool is_unlocked = false;
unsigned long main_thread = 0;

void relock(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // The interpreter is exiting and wants this daemon thread gone. Unwinding it would abort the process.
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void run_unlocked(void (*work)(const void*), const void* context) {
  if (is_unlocked) return work(context);
  std::exception_ptr error;
  is_unlocked = true;
  ++unlocked_calls;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work(context);
  } catch (...) {
    error = std::current_exception();
  }
  --unlocked_calls;
  is_unlocked = false;
  relock(state);
  if (error) std::rethrow_exception(error);
}

/// Runs Python's signal handlers, so that Ctrl-C stops a loop. Only the main thread gets them.
void check_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point next;
  if (PyThread_get_thread_ident() != main_thread || Clock::now() < next) return;
  next = Clock::now() + std::chrono::milliseconds(50);
  const nb::gil_scoped_acquire locked;
  const bool was_unlocked = std::exchange(is_unlocked, false);
  const int status = PyErr_CheckSignals();
  is_unlocked = was_unlocked;
  if (status != 0) throw nb::python_error();
}

/// The innermost line that is not Brim's own. With no folder, since it goes into files.
std::string source_line() {
  if (is_unlocked || PyGILState_GetThisThreadState() == nullptr) return "";
  const nb::gil_scoped_acquire locked;
  for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame && !frame.is_none();
       frame = frame.attr("f_back")) {
    const nb::object name = frame.attr("f_globals").attr("get")("__name__");
    const std::string module = nb::str(nb::handle(name)).c_str();
    if (module == "brim" || module.starts_with("brim.")) continue;
    const nb::object file = frame.attr("f_code").attr("co_filename").attr("rpartition")("/")[2];
    const auto bytes = nb::cast<nb::bytes>(file.attr("encode")("utf-8", "replace"));
    return text("{}:{}", bytes.c_str(), PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr())));
  }
  return "";
}

/// A daemon thread's kernel must end before the libraries that it uses are torn down.
void await_unlocked_calls() {
  while (unlocked_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

void bind_runtime(Scopes& scopes) {
  nb::module_& root = scopes.root;
  index_error = new_value_error("brim._core.OutOfRangeError", PyExc_IndexError, "An index lies outside its axis.");
  file_error = new_value_error("brim._core.FileError", PyExc_OSError,
                               "A file cannot be read or written, or does not hold what it should.");
  unsupported_error = PyErr_NewExceptionWithDoc(
      "brim._core.UnsupportedError",
      "A valid ONNX model that cannot be converted. The message lists all that is lacking.", PyExc_ValueError, nullptr);
  root.attr("UnsupportedError") = nb::handle(unsupported_error);
  root.attr("OutOfRangeError") = nb::handle(index_error);
  root.attr("FileError") = nb::handle(file_error);
  nb::register_exception_translator(translate);

  detail::set_long_work_hook(run_unlocked);
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  detail::set_interrupt_hook(check_signals);
  detail::set_source_line_hook(source_line);
  scopes.detail.def("set_detects_anomalies", detail::set_detects_anomalies);
  Py_AtExit(await_unlocked_calls);
  // The threads that were in a kernel do not exist in a forked child.
  pthread_atfork(nullptr, nullptr, [] {
    unlocked_calls = 0;
    main_thread = PyThread_get_thread_ident();
  });

  scopes.detail.attr("version") = BRIM_VERSION;
  root.def("set_num_threads", set_num_threads, "count"_a, "Sets how many threads a kernel may use.");
  scopes.detail.def("set_thread_limit", detail::set_thread_limit);
  root.def("get_num_threads", get_num_threads, "How many threads a kernel may use.");
  root.def(
      "manual_seed", [](const Scalar& seed) { manual_seed(seed.to<uint64_t>()); }, "seed"_a,
      "Restarts the random generator, which all threads and devices share.");
  root.def(
      "memory_stats",
      [] {
        const MemoryStats stats = memory_stats();
        nb::typed<nb::dict, nb::str, int> result;
        result["used_bytes"] = stats.used_bytes;
        result["peak_bytes"] = stats.peak_bytes;
        result["cached_bytes"] = stats.cached_bytes;
        result["total_bytes"] = stats.total_bytes;
        return result;
      },
      "The bytes in use, at their peak, cached, and ever asked for, counting CPU buffers of 4 KiB and more.");
  root.def("empty_cache", empty_cache, "Returns the cached buffers to the system, and restarts the peak.");
  scopes.detail.def("is_available", cuda::is_available, "Whether tensors can live on \"cuda\".");
  scopes.detail.def(
      "synchronize", [] { run_long(+[](const void*) { cuda::synchronize(); }, nullptr); },
      "Waits until the GPU has done all the work given to it.");
  scopes.detail.def("device_name", cuda::device_name, "Raises, with the reason, if no GPU is available.");
  scopes.detail.def("set_allow_tf32", cuda::set_allow_tf32, nb::arg("allowed"),
                    "Lets float32 products, convolutions and attention round operands to TF32. Off by default.");
  scopes.detail.def("allows_tf32", cuda::allows_tf32, "See `set_allow_tf32`.");
}

}  // namespace brim::python
