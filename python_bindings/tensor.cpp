// The Tensor class: its properties and conversions.

#include "arrays.h"
#include "bindings.h"
#include "brim/framework/invoke.h"
#include "brim/framework/state/cell.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "updates.h"

namespace brim::python {
namespace {

PyTypeObject* tensor_type = nullptr;

struct Conversion {
  std::optional<DType> dtype;
  std::optional<Device> device;
};

/// What `to` is asked for: its first argument is a device, a dtype, or a tensor that has both.
Conversion conversion(nb::handle target, std::optional<DType> dtype, std::optional<Device> device) {
  if (const Tensor* model = tensor_in(target)) return {model->dtype(), model->device()};
  if (!target.is_none()) {
    const std::string_view name = nb::isinstance<nb::str>(target) ? nb::borrow<nb::str>(target).c_str() : "";
    const auto is_named = [&](DType known) { return to_string(known) == name; };
    if (name.empty() || std::any_of(all_dtypes.begin(), all_dtypes.end(), is_named)) {
      dtype = from<DType>(target);
    } else {
      device = from<Device>(target);
    }
  }
  return {dtype, device};
}

Tensor convert(const Tensor& x, nb::handle target, std::optional<DType> dtype, std::optional<Device> device) {
  const Conversion wanted = conversion(target, dtype, device);
  return x.to(wanted.device.value_or(x.device())).astype(wanted.dtype.value_or(x.dtype()));
}

nb::object item(const Tensor& x) { return nb::cast(x.item()); }

Dim length(const Tensor& x) {
  check<TypeError>(x.ndim() > 0, "a 0-d tensor has no length, and cannot be iterated over");
  return x.size(0);
}

void bind_properties(nb::class_<Handle>& type) {
  type.def_prop_ro(
          "shape", [](const Tensor& x) { return x.shape(); }, "The sizes: ints, or under a trace `Dim`s.")
      .def_prop_ro("dtype", [](const Tensor& x) { return x.dtype(); })
      .def_prop_ro(
          "device", [](const Tensor& x) { return x.device(); }, "\"cpu\" or \"cuda\".")
      .def_prop_ro("ndim", [](const Tensor& x) { return x.ndim(); })
      .def_prop_ro(
          "size", [](const Tensor& x) { return x.numel(); }, "The number of elements, as in NumPy.")
      .def_prop_ro("itemsize", [](const Tensor& x) { return item_size(x.dtype()); })
      .def_prop_ro("nbytes", [](const Tensor& x) { return x.numel() * item_size(x.dtype()); })
      .def_prop_ro(
          "T", [](const Tensor& x) { return transpose(x); }, "The axes reversed.")
      .def_prop_ro(
          "mT", [](const Tensor& x) { return swapaxes(x, -1, -2); }, "The last two axes swapped.")
      .def(
          "numel", [](const Tensor& x) { return x.numel(); }, "The number of elements.")
      .def("__len__", [](const Tensor& x) { return int64_t{length(x)}; })
      .def(
          "__iter__", [](const Tensor& x) { return rows_of(x, length(x)); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Tensor]"))
      .def(
          "__reversed__",
          [](const Tensor& x) {
            const int64_t count = length(x);
            return rows_of(flip(x, 0), count);
          },
          nb::sig("def __reversed__(self) -> collections.abc.Iterator[Tensor]"));
}

void bind_conversions(nb::class_<Handle>& type) {
  type.def(
          "item", [](const Tensor& x) { return x.item(); }, "The one element, as a Python number.")
      .def(
          "astype", [](const Tensor& x, DType dtype) { return x.astype(dtype); }, "dtype"_a,
          "The same values in another dtype.")
      .def("to", convert, "target"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
           "The same values on another device, in another dtype, or with both of another tensor.")
      .def(
          "cpu", [](const Tensor& x) { return x.to("cpu"); }, "`to(\"cpu\")`")
      .def(
          "cuda", [](const Tensor& x) { return x.to("cuda"); }, "`to(\"cuda\")`")
      .def("__bool__",
           [](const Tensor& x) {
             check(detail::array_of(x).count() == 1,
                   "a tensor of shape {} is neither true nor false; use any() or all()", detail::array_of(x).sizes);
             return x.item<bool>();
           })
      .def("__int__", [](const Tensor& x) { return nb::int_(item(x)); })
      .def("__float__", [](const Tensor& x) { return nb::float_(item(x)); })
      .def("__complex__", [](const Tensor& x) { return Scalar(x.item<std::complex<double>>()); })
      .def("__index__",
           [](const Tensor& x) {
             check<TypeError>(x.ndim() == 0, "only a 0-d tensor is an index, and this one has {} axes", x.ndim());
             return int64_t{Dim(x)};
           })
      .def("__repr__", [](const Tensor& x) { return to_string(x); })
      .def("__format__", [](const Tensor& x, const nb::str& format) {
        return nb::len(format) == 0 && x.ndim() > 0 ? nb::cast(to_string(x)) : item(x).attr("__format__")(format);
      });
  for (const char* name : {"copy", "clone"}) {
    type.def(
        name, [](const Tensor& x) { return invoke("astype", {x}, {{"dtype", x.dtype()}})[0]; },
        "The present value in memory of its own, with its history.");
  }
  type.def(
      "contiguous", [](const Tensor& x) { return x.value(); }, "The present value. No operator cares about strides.");
}

}  // namespace

Tensor* tensor_in(nb::handle object) {
  if (PyObject_TypeCheck(object.ptr(), tensor_type) == 0) return nullptr;
  check<TypeError>(nb::inst_ready(object), "this {} has no value: its __init__ was not called", "tensor");
  return &nb::inst_ptr<Handle>(object)->tensor;
}

nb::object Convert<Tensor>::to(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  nb::object object = nb::inst_alloc(nb::handle(reinterpret_cast<PyObject*>(tensor_type)));
  new (nb::inst_ptr<Handle>(object)) Handle{std::move(tensor)};
  nb::inst_mark_ready(object);
  return object;
}

nb::class_<Handle> declare_tensor(nb::module_& root) {
  nb::class_<Handle> type(
      root, "Tensor",
      "An n-dimensional array. Tensors are values: `x += y` and `x[i] = v` change `x` and no other tensor, not even a\n"
      "slice of it. A parameter, a buffer or a leaf that requires a gradient is a cell, which all its holders share.");
  tensor_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  return type;
}

void bind_tensor(Scopes& scopes) {
  scopes.tensor.def(
      "__init__", [](Handle* self, const Tensor& data) { new (self) Handle{data}; }, "data"_a,
      "Another handle to a tensor or cell. Anything else is converted as by `brim.tensor`.");
  scopes.tensor.def(
      "__init__",
      [](Handle* self, const Dim& rows, const Dim& columns, const nb::args& more) {
        Shape shape{rows, columns};
        for (const Dim& size : from<Shape>(more)) shape.push_back(size);
        new (self) Handle{zeros(shape)};
      },
      "Zeros of these sizes, as in PyTorch.");
  bind_properties(scopes.tensor);
  bind_conversions(scopes.tensor);
  scopes.tensor
      .def_prop_ro(
          "is_cell", [](const Tensor& x) { return x.is_cell(); }, "Whether it is shared state, which `assign` changes.")
      .def(
          "assign", [](const Tensor& x, const Operand& value) { x.assign(value); }, "value"_a,
          "Gives a cell a new value, broadcast to its shape and converted to its dtype and device.")
      .def_prop_rw(
          "data", [](nb::handle self) { return nb::borrow<nb::typed<nb::object, Handle>>(data_of(self)); },
          [](const Tensor& x, const Tensor& value) { x.assign(value); },
          "The present value, with no history. Changing or setting it changes a cell.")
      .def("__contains__", [](const Tensor& x, const Operand& value) { return any(equal(x, value)).item<bool>(); })
      .def(
          "__round__", [](const Tensor& x, nb::handle digits) { return item(x).attr("__round__")(digits); },
          "ndigits"_a = nb::none())
      .def("__reduce__", [](nb::handle self) { return nb::module_::import_("brim._pickle").attr("reduce")(self); });
  scopes.detail.def("is_exclusive", [](const Handle& x) { return detail::is_exclusive(x.tensor); });
  scopes.detail.def("make_cell", detail::make_cell);
  scopes.detail.def("turn_into_cell", [](nb::handle self) {
    update(self, Change::kind, [](Tensor& target) { target = detail::make_cell(target); });
  });
  scopes.detail.def("cell_id", [](const Tensor& x) { return reinterpret_cast<intptr_t>(x.impl().cell.get()); });
  scopes.detail.def("replace_value", [](nb::handle self, const Tensor& value) {
    update(self, Change::whole, [&](Tensor& target) { target = value; });
  });
  scopes.detail.def(
      "conversion",
      [](nb::handle target, std::optional<DType> dtype, std::optional<Device> device) {
        const Conversion wanted = conversion(target, dtype, device);
        return nb::make_tuple(wanted.dtype, wanted.device);
      },
      "target"_a.none(), "dtype"_a.none(), "device"_a.none());
}

}  // namespace brim::python
