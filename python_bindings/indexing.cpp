// `x[key]`, `x[key] = value`, and the functions that take or give positions.

#include "brim/ops/indexing.h"

#include "arrays.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/index.h"
#include "brim/ops/shape.h"
#include "functions.h"
#include "updates.h"

namespace brim::python {
namespace {

/// An integer beyond 64 bits raises `overflow`, or with null is clipped.
Dim integer_from(nb::handle object, PyObject* overflow) {
  if (tensor_in(object) != nullptr || dim_in(object) != nullptr) return from<Dim>(object);
  const int64_t value = PyNumber_AsSsize_t(object.ptr(), overflow);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Slice slice_from(nb::handle object) {
  const auto part = [](const nb::object& given) {
    return given.is_none() ? std::optional<Dim>() : integer_from(given, nullptr);
  };
  return {part(object.attr("start")), part(object.attr("stop")), part(object.attr("step")).value_or(1)};
}

Index index_from(nb::handle item) {
  PyObject* raw = item.ptr();
  if (PyBool_Check(raw)) return detail::scalar_tensor(raw == Py_True, bool_);
  if (PyLong_Check(raw)) return integer_from(item, PyExc_IndexError);
  if (PySlice_Check(raw)) return slice_from(item);
  if (raw == Py_None) return newaxis;
  if (raw == Py_Ellipsis) return ellipsis;
  if (const Tensor* tensor = tensor_in(item)) return *tensor;
  if (const Dim* size = dim_in(item)) return *size;
  if (is_numpy(item, "integer")) return integer_from(item, PyExc_IndexError);
  try {
    return integers_in(item);
  } catch (const TypeError&) {
    check<IndexError>(PyIndex_Check(raw) != 0,
                      "an index is an integer, a slice, None, ..., or an array of integers or bools, and not {}",
                      nb::repr(item).c_str());
    return integer_from(item, PyExc_IndexError);
  }
}

std::vector<Index> indices_from(nb::handle key) {
  if (!PyTuple_Check(key.ptr())) return {index_from(key)};
  std::vector<Index> indices;
  indices.reserve(nb::len(key));
  for (const nb::handle item : nb::borrow<nb::tuple>(key)) indices.push_back(index_from(item));
  return indices;
}

void set_item(nb::handle self, nb::handle key, nb::handle value) {
  const DType dtype = from<Tensor>(self).dtype();
  // Lists go straight to the tensor's dtype, since float32 on the way would lose digits.
  const Operand operand = is_list(value) ? Operand(make_tensor(value, dtype)) : from<Operand>(value);
  const std::vector<Index> indices = indices_from(key);
  update(self, Change::item, [&](Tensor& target) { index_assign(target, indices, operand); });
}

}  // namespace

Tensor integers_in(nb::handle object) {
  const Tensor tensor = make_tensor(object);
  return is_list(object) && detail::array_of(tensor).count() == 0 ? tensor.astype(int64) : tensor;
}

void bind_indexing(Scopes& scopes) {
  scopes.tensor
      .def(
          "__getitem__", [](const Tensor& x, nb::handle key) { return index(x, indices_from(key)); }, "key"_a.none(),
          "NumPy's indexing. The result is a value: assigning to it leaves this tensor as it is.")
      .def("__setitem__", set_item, "key"_a.none(), "value"_a,
           "Gives this tensor a new value, in the same memory if nothing else holds that.");

  const Documented<Tensor(const Tensor&, const Tensor&, int64_t)> takers[] = {
      {"take", take, "The slices at `indices` along an axis, or with None the elements of the flattened tensor."},
      {"take_along_axis", take_along_axis, "The elements at `indices`, which broadcast with `a` on the other axes."}};
  for (const auto& [name, function, doc] : takers) {
    const auto look_up = [function = function](const Tensor& x, nb::handle indices, std::optional<int64_t> axis) {
      return function(axis ? x : flatten(x), integers_in(indices).to(x.device()), axis.value_or(0));
    };
    const nb::object axis = function == take ? nb::none() : nb::object(nb::int_(-1));
    scopes.function_and_method(name, look_up, "a"_a, "indices"_a, "axis"_a.none() = axis, doc);
  }
  scopes.root.def("scatter_add", scatter_add, "a"_a, "indices"_a, "updates"_a, "axis"_a,
                  "`a` with `updates` added where `take_along_axis` reads. Repeated indices add up.");

  scopes.function_and_method(
      "nonzero", [](const Tensor& x) { return nb::tuple(nb::cast(nonzero(x))); }, "a"_a,
      "For each axis, the positions of the elements that are not zero.");
  scopes.root.def("flatnonzero", flatnonzero, "a"_a, "`nonzero` of the flattened tensor.");
  scopes.root.def("argwhere", argwhere, "a"_a, "The positions of the elements that are not zero, as rows.");
}

}  // namespace brim::python
