// A size under a trace. Outside one, sizes are plain ints.

#include "arrays.h"
#include "bindings.h"

namespace brim::python {
namespace {

struct SymbolicSize {
  Dim size;
  /// Of a tensor's `size`: what calling that, as in PyTorch, does.
  nb::object call = nb::none();
};

nb::object pinned(nb::handle object) {
  const Dim* size = dim_in(object);
  return size != nullptr ? nb::int_(int64_t{*size}) : nb::borrow(object);
}

bool is_size(nb::handle object) {
  return dim_in(object) != nullptr || PyLong_Check(object.ptr()) || is_numpy(object, "integer");
}

/// With another size the result is recorded, if there is a `record`. With anything else but a tensor, which has
/// operators of its own for sizes, the size is pinned and acts as an int.
nb::object apply(const char* name, nb::object (*record)(const Dim&, const Dim&), nb::handle a, nb::handle b) {
  if (record != nullptr && is_size(a) && is_size(b)) return record(from<Dim>(a), from<Dim>(b));
  if (tensor_in(a) != nullptr || tensor_in(b) != nullptr) return nb::not_implemented();
  return nb::module_::import_("operator").attr(name)(pinned(a), pinned(b));
}

template <class Operator>
nb::object record(const Dim& a, const Dim& b) {
  return nb::cast(Operator()(a, b));
}

bool is_open(nb::handle self) { return dim_in(self)->hint() == any_size; }

}  // namespace

const Dim* dim_in(nb::handle object) {
  return nb::isinstance<SymbolicSize>(object) ? &nb::inst_ptr<SymbolicSize>(object)->size : nullptr;
}

nb::object wrap_dim(const Dim& size) { return nb::cast(SymbolicSize{size}); }

void bind_dim(Scopes& scopes) {
  nb::class_<SymbolicSize> type(
      scopes.root, "Dim",
      "A size under a trace. It acts as an int, and its integer arithmetic is recorded, so that the graph serves "
      "other\n"
      "sizes. Comparing it, or using it as a plain number, limits the graph to the same answer.");

  using Record = nb::object (*)(const Dim&, const Dim&);
  const auto binary = [&](const char* name, Record record, bool reflects = true) {
    type.def(
        text("__{}__", name).c_str(), [=](nb::handle a, nb::handle b) { return apply(name, record, a, b); },
        "other"_a.none());
    if (!reflects) return;
    type.def(text("__r{}__", name).c_str(), [=](nb::handle a, nb::handle b) { return apply(name, record, b, a); });
  };
  binary("add", record<std::plus<>>);
  binary("sub", record<std::minus<>>);
  binary("mul", record<std::multiplies<>>);
  binary("floordiv", record<std::divides<>>);
  binary("mod", record<std::modulus<>>);
  for (const char* name : {"truediv", "pow", "lshift", "rshift"}) binary(name, nullptr);
  binary("lt", record<std::less<>>, false);
  binary("le", record<std::less_equal<>>, false);
  binary("gt", record<std::greater<>>, false);
  binary("ge", record<std::greater_equal<>>, false);

  // In a graph built by hand, a size that is left open equals None, as it was declared.
  type.def(
          "__eq__",
          [](nb::handle a, nb::handle b) {
            return b.is_none() ? nb::bool_(is_open(a)) : apply("eq", record<std::equal_to<>>, a, b);
          },
          "other"_a.none())
      .def("__call__", [](const SymbolicSize& self, const nb::args& args,
                          const nb::kwargs& kwargs) { return self.call(*args, **kwargs); })
      .def("__neg__", [](const Dim& size) { return -size; })
      .def("__pos__", [](const Dim& size) { return size; })
      .def("__abs__", [](const Dim& size) { return maximum(size, -size); })
      .def("__divmod__", [](const Dim& a, const Dim& b) { return Shape{a / b, a % b}; })
      .def("__bool__", [](const Dim& size) { return size != 0; })
      .def("__index__", [](const Dim& size) { return int64_t{size}; })
      .def("__hash__", [](nb::handle self) { return nb::hash(pinned(self)); })
      .def("__repr__", [](nb::handle self) { return is_open(self) ? "None" : text("{}", dim_in(self)->hint()); });
  for (const char* name : {"__floor__", "__ceil__", "__trunc__", "__round__"}) {
    type.def(name, [](const Dim& size) { return size; });
  }
  type.attr("__array_priority__") = 100;  // so that NumPy's scalars leave their arithmetic with a size to it

  scopes.detail.def("callable_size",
                    [](const Dim& size, const nb::callable& call) { return nb::cast(SymbolicSize{size, call}); });
  scopes.detail.def(
      "as_size", [](const Dim& size) { return size; }, "x"_a,
      "The one element of an integer tensor: an int, or under a trace a Dim.");
}

}  // namespace brim::python
