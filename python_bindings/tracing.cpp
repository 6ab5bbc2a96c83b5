// Hybridized calls, graphs built by hand, and operators by name.

#include "tracing.h"

#include "bindings.h"
#include "brim/framework/invoke.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/graph/consistency.h"
#include "brim/graph/control.h"
#include "brim/graph/graph.h"
#include "brim/graph/pass_switches.h"
#include "brim/graph/profile.h"
#include "brim/ops/debug.h"
#include "module.h"
#include "updates.h"

namespace brim::python {
namespace {

using namespace detail;

FlatResult call_and_unpack(nb::handle function, const Tensors& tensors) {
  const nb::object result = function(tensors);
  return {from<Tensors>(result[0]), nb::object(result[1])};
}

nb::tuple call_cached(const HybridCache& cache, const Tensors& arguments, const std::string& key, nb::handle function) {
  FlatResult result = cache.call(arguments, key, [&](const Tensors& given) { return call_flat(function, given); });
  return nb::make_tuple(std::move(result.tensors), std::any_cast<nb::object&>(result.structure));
}

/// Operators on weights alone join a graph built by hand only within its scope.
nb::object call_in_graph(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
  std::optional<TracerScope> scope;
  for (const nb::handle argument : args) {
    const Tensor* tensor = tensor_in(argument);
    if (!scope && tensor != nullptr && is_symbolic(*tensor)) scope.emplace(*tensor);
  }
  PyObject* result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

AttributeValue attribute_from(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (is_number(value)) return from<Scalar>(value);
  if (const Dim* size = dim_in(value)) return *size;
  if (!is_list(value) && !nb::hasattr(value, "tolist")) return from<DType>(value);
  const nb::object list = is_list(value) ? nb::borrow(value) : value.attr("tolist")();
  for (const nb::handle item : list) {
    if (dim_in(item) != nullptr) return from<Shape>(list);
  }
  return from<std::vector<Scalar>>(list);
}

nb::object invoke_by_name(const std::string& name, const Tensors& inputs, const nb::kwargs& given) {
  AttributeValues attributes;
  for (const auto& [key, value] : given) attributes.emplace_back(nb::cast<std::string>(key), attribute_from(value));
  Tensors outputs = brim::invoke(name, inputs, attributes);
  return outputs.size() == 1 ? nb::cast(std::move(outputs[0])) : nb::cast(outputs);
}

void bind_by_hand(nb::module_& root) {
  nb::class_<Graph>(root, "Graph", "A graph built by hand: operators on its inputs add nodes.")
      .def(nb::init<>())
      .def(
          "input",
          [](const Graph& graph, const std::string& name, const std::vector<std::optional<int64_t>>& shape,
             DType dtype) {
            Ints sizes;
            for (const std::optional<int64_t>& size : shape) sizes.push_back(size.value_or(any_size));
            return graph.input(name, sizes, dtype);
          },
          "name"_a, "shape"_a, "dtype"_a = "float32", "Adds an input. None leaves a size free.")
      .def("gradients", &Graph::gradients, "y"_a, "xs"_a, "grad_y"_a = nb::none(),
           "Adds the nodes for the gradients of `y`, or of its sum, for `xs`: values of the graph or parameters.");
  nb::class_<Executor>(root, "Executor", "Runs the part of a Graph that the fetched values need.")
      .def(nb::init<Graph, Device>(), "graph"_a, "device"_a = "cpu")
      .def("run", &Executor::run, "feed"_a, "fetch"_a, "The fetched values, for inputs given by name.");
}

void bind_control(Scopes& scopes) {
  const auto flat = [](nb::handle function) {
    return [function](const auto&... tensors) { return from<Tensors>(function(tensors...)); };
  };
  scopes.detail.def("scan", [=](const nb::callable& step, const Tensors& carries, const Tensors& xs, bool reverse) {
    return scan_flat(flat(step), carries, xs, reverse);
  });
  scopes.detail.def("while_loop", [=](const nb::callable& condition, const nb::callable& body, const Tensors& state) {
    return while_loop_flat([&](const Tensors& values) { return from<Tensor>(condition(values)); }, flat(body), state);
  });
  scopes.detail.def("cond", [=](const Tensor& predicate, const nb::callable& if_true, const nb::callable& if_false) {
    return cond_flat(predicate, flat(if_true), flat(if_false));
  });
  scopes.root.def(
      "debug_print",
      [](const std::string& label, const Tensor& x) {
        nb::module_::import_("sys").attr("stdout").attr("flush")();  // so that lines come in their order
        debug_print(label, x);
      },
      "label"_a, "x"_a,
      "Prints the label and the value. In a graph it does so at each call, and in a loop at each step.");
}

void bind_profile(Scopes& scopes) {
  nb::class_<PlanReport>(scopes.root, "PlanReport", "A graph as it runs: after the passes, and for one set of shapes.")
      .def_ro("text", &PlanReport::text, "One line for each node, with its dtype and shape.")
      .def_ro("dot", &PlanReport::dot, "The same in Graphviz's language.")
      .def_ro("kernel_count", &PlanReport::kernel_count)
      .def_ro("arena_bytes", &PlanReport::arena_bytes);
  nb::class_<Profile>(scopes.root, "Profile", "`with brim.Profile() as profile:` times the graphs that the block runs.")
      .def(nb::init<>())
      .def("__enter__", [](nb::handle self) { return nb::borrow<nb::typed<nb::object, Profile>>(self); })
      .def("__exit__", [](Profile& self, const nb::args& /*exception*/) { self.stop(); })
      .def("stop", &Profile::stop)
      .def("plans", &Profile::plans, "Each plan that ran, once. A backward pass has a plan of its own.")
      .def("table", &Profile::table, "A line for each kernel, the slowest first.")
      .def(
          "save_trace", [](const Profile& self, const Path& path) { self.save_trace(path); }, "path"_a,
          "Writes every kernel call in Chrome's trace event format.");
  scopes.detail.def("list_passes", experimental::list_passes, "In the order in which they run.");
  scopes.detail.def(
      "set_pass_enabled", [](const std::string& name, bool enabled) { experimental::set_pass_enabled(name, enabled); },
      "name"_a, "enabled"_a, "For all threads, and from the next call on.");
}

}  // namespace

FlatResult call_flat(nb::handle function, const Tensors& tensors) {
  if (current_tracer() == nullptr || TracedUpdates::current != nullptr) return call_and_unpack(function, tensors);
  const TracedUpdates updates;
  FlatResult result = call_and_unpack(function, tensors);
  check(!updates.outlive_the_call(),
        "hybridize: the function changes a plain tensor that outlives the call, which a graph cannot repeat; "
        "make it an nn.Buffer, or pass it as an argument");
  return result;
}

void bind_graph(Scopes& scopes) {
  nb::module_& detail = scopes.detail;
  nb::class_<HybridCache>(detail, "HybridCache")
      .def(nb::init<bool, std::string>())
      .def("call", call_cached)
      .def_prop_ro("trace_count", &HybridCache::trace_count);
  HybridCache::warn = [](const std::string& message) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 2) < 0) throw nb::python_error();
  };
  detail.def("call_in_graph", call_in_graph);
  detail.def("call_module", [](const Native& tree, nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
    const ModuleCall call(*tree.module);
    return call_in_graph(function, args, kwargs);
  });
  detail.def("is_tracing", [] { return current_tracer() != nullptr; });
  detail.def("is_same", [](const Tensor& a, const Tensor& b) { return a.is_same(b); });
  detail.def("untraced", [](const nb::callable& function) {
    const TracerScope untraced(nullptr);
    return function();
  });
  detail.def("check_consistency", [](nb::handle function, const Tensors& inputs) {
    check_flat_consistency([&](const Tensors& given) { return call_flat(function, given).tensors; }, inputs);
  });

  bind_by_hand(scopes.root);
  bind_control(scopes);
  bind_profile(scopes);
  scopes.root.def("invoke", invoke_by_name, "name"_a, "inputs"_a, "attributes"_a,
                  nb::sig("def invoke(name: str, inputs: collections.abc.Iterable[brim._types.TensorLike], "
                          "**attributes: typing.Any) -> typing.Any"),
                  "Calls an operator by name. Returns a tensor, or a list where there are several.");
  scopes.root.def("list_ops", list_ops, "The names of all operators, sorted.");
}

}  // namespace brim::python
