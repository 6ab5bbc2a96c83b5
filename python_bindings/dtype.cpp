#include "arrays.h"
#include "bindings.h"

namespace brim::python {
namespace {

struct DTypeObject {
  DType dtype;
};

/// One object for each dtype, so that `is` works. They are never freed.
std::array<nb::handle, all_dtypes.size()> objects;

DType named(std::string_view name, nb::handle given) {
  for (const DType dtype : all_dtypes) {
    if (to_string(dtype) == name) return dtype;
  }
  fail<TypeError>("Brim has no dtype {}", nb::str(given).c_str());
}

bool is_equal(DType dtype, nb::handle other) {
  try {
    return Convert<DType>::from(other) == dtype;
  } catch (const TypeError&) {
    return false;
  }
}

}  // namespace

DType Convert<DType>::from(nb::handle object) {
  if (nb::isinstance<DTypeObject>(object)) return nb::inst_ptr<DTypeObject>(object)->dtype;
  if (object.is(nb::handle(reinterpret_cast<PyObject*>(&PyFloat_Type)))) return float64;
  if (nb::isinstance<nb::str>(object)) {
    const auto name = nb::cast<std::string>(object);
    for (const DType dtype : all_dtypes) {
      if (to_string(dtype) == name) return dtype;
    }
  } else if (class_name(object) == "torch.dtype") {
    return named(std::string_view(nb::str(object).c_str()).substr(sizeof("torch")), object);
  } else if (!object.is_type() && !is_numpy(object, "dtype")) {
    wrong_type("a dtype", object);
  }
  try {
    return named(nb::cast<std::string>(nb::module_::import_("numpy").attr("dtype")(object).attr("name")), object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    fail<TypeError>("Brim has no dtype {}", nb::repr(object).c_str());
  }
}

nb::object Convert<DType>::to(DType dtype) { return nb::borrow(objects[static_cast<size_t>(dtype)]); }

nb::object numpy_dtype(DType dtype) {
  const nb::object name =
      dtype == bfloat16 ? nb::module_::import_("ml_dtypes").attr("bfloat16") : nb::cast(to_string(dtype));
  return nb::module_::import_("numpy").attr("dtype")(name);
}

void bind_dtype(Scopes& scopes) {
  nb::class_<DTypeObject>(scopes.root, "DType",
                          "The type of a tensor's elements. It equals NumPy's dtype of the same name, and that name.")
      .def(nb::new_([](DType dtype) { return nb::inst_ptr<DTypeObject>(objects[static_cast<size_t>(dtype)]); }),
           "dtype"_a)
      .def_prop_ro("name", [](DType dtype) { return to_string(dtype); })
      .def_prop_ro("itemsize", [](DType dtype) { return item_size(dtype); })
      .def_prop_ro("is_floating_point", [](DType dtype) { return is_floating(dtype); })
      .def_prop_ro("is_complex", [](DType dtype) { return is_complex(dtype); })
      .def_prop_ro("dtype", numpy_dtype, "NumPy's dtype, which lets NumPy take this one in its place.")
      .def("__eq__", is_equal, "other"_a.none())
      .def("__hash__", [](DType dtype) { return nb::hash(nb::cast(to_string(dtype))); })
      .def("__str__", [](DType dtype) { return to_string(dtype); })
      .def("__repr__", [](DType dtype) { return "brim." + to_string(dtype); })
      .def("__reduce__",
           [](DType dtype) { return nb::make_tuple(nb::type<DTypeObject>(), nb::make_tuple(to_string(dtype))); });
  for (const DType dtype : all_dtypes) objects[static_cast<size_t>(dtype)] = nb::cast(DTypeObject{dtype}).release();
  scopes.root.def("promote_types", promote_types, "a"_a, "b"_a, "The dtype of arithmetic on tensors of two dtypes.");
}

}  // namespace brim::python
