#include "convert.h"

#include "arrays.h"

namespace brim::python {
namespace {

Scalar integer_from(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  const uint64_t huge = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return huge;
  PyErr_Clear();
  fail("the integer {} does not fit in 64 bits", nb::repr(object).c_str());
}

std::optional<Scalar> builtin_number(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return integer_from(object);
  if (PyComplex_Check(raw)) return std::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  return {};
}

}  // namespace

std::string class_name(nb::handle object) { return nb::type_name(object.type()).c_str(); }

void wrong_type(std::string_view wanted, nb::handle given) {
  fail<WrongType>("expected {}, and got {}", wanted, class_name(given));
}

bool is_number(nb::handle object) {
  PyObject* raw = object.ptr();
  return PyFloat_Check(raw) || PyLong_Check(raw) || PyComplex_Check(raw) || is_numpy(object, "generic");
}

bool has_items(nb::handle object) {
  if (is_list(object)) return true;
  return !is_number(object) && nb::hasattr(object, "ndim") && from<int>(object.attr("ndim")) > 0;
}

Tensor Convert<Tensor>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  return object.is_none() ? Tensor() : make_tensor(object);
}

Operand Convert<Operand>::from(nb::handle object) {
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  if (is_number(object)) return Convert<Scalar>::from(object);
  if (const Dim* size = dim_in(object)) return *size;
  return make_tensor(object);
}

Scalar Convert<Scalar>::from(nb::handle object) {
  if (const std::optional<Scalar> number = builtin_number(object)) return *number;
  if (const Dim* size = dim_in(object)) return int64_t{*size};
  if (nb::hasattr(object, "item")) {
    if (const std::optional<Scalar> number = builtin_number(object.attr("item")())) return *number;
  }
  wrong_type("a number", object);
}

nb::object Convert<Scalar>::to(const Scalar& scalar) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (ComplexElement<T>) {
          return nb::steal(PyComplex_FromDoubles(value.real(), value.imag()));
        } else {
          return nb::cast(value);
        }
      },
      scalar.value());
}

Dim Convert<Dim>::from(nb::handle object) {
  if (!PyLong_Check(object.ptr())) {
    if (const Dim* size = dim_in(object)) return *size;
    if (const Tensor* tensor = tensor_in(object)) return Dim(*tensor);
    const nb::object index = nb::steal(PyIndex_Check(object.ptr()) != 0 ? PyNumber_Index(object.ptr()) : nullptr);
    if (index.is_valid()) return from(index);
    PyErr_Clear();
    wrong_type("an integer", object);
  }
  int overflow = 0;
  const int64_t size = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0 || size == any_size) fail("{} is out of range for a size", integer_from(object));
  return size;
}

nb::object Convert<Dim>::to(const Dim& size) { return size.is_symbolic() ? wrap_dim(size) : nb::int_(size.hint()); }

Shape Convert<Shape>::from(nb::handle object) {
  if (is_list(object)) {
    const nb::tuple sizes(object);  // which needs no iterator, and which no `__index__` can change
    Shape shape;
    for (const nb::handle size : sizes) shape.push_back(Convert<Dim>::from(size));
    return shape;
  }
  if (tensor_in(object) != nullptr || (!is_number(object) && is_numpy(object, "ndarray"))) {
    return Shape::from_tensor(Convert<Tensor>::from(object));
  }
  return {Convert<Dim>::from(object)};
}

nb::object Convert<Shape>::to(const Shape& shape) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(shape)));
  for (int i = 0; i < std::ssize(shape); ++i) PyTuple_SetItem(tuple.ptr(), i, nb::cast(shape[i]).release().ptr());
  return tuple;
}

Ints Convert<Ints>::from(nb::handle object) {
  const Shape shape = Convert<Shape>::from(object);
  return {shape.begin(), shape.end()};
}

Device Convert<Device>::from(nb::handle object) {
  if (object.is_none()) return {};
  if (!nb::isinstance<nb::str>(object)) wrong_type("the name of a device", object);
  return nb::cast<std::string>(object);
}

TensorDict Convert<TensorDict>::from(nb::handle object) {
  if (!nb::hasattr(object, "items")) wrong_type("a mapping from names to tensors", object);
  TensorDict tensors;
  for (const nb::handle item : object.attr("items")()) {
    const nb::object name = item[0];
    if (!nb::isinstance<nb::str>(name)) fail<TypeError>("a tensor's name must be a str, not {}", class_name(name));
    try {
      tensors[nb::cast<std::string>(name)] = make_tensor(item[1]);
    } catch (const TypeError& error) {
      fail<TypeError>("'{}': {}", nb::cast<std::string>(name), error.what());
    }
  }
  return tensors;
}

nb::object Convert<TensorDict>::to(const TensorDict& tensors) {
  nb::dict dict;
  for (const auto& [name, tensor] : tensors) dict[nb::cast(name)] = tensor;
  return dict;
}

nb::object one_or_tuple(const Tensors& tensors) {
  return tensors.size() == 1 ? nb::cast(tensors[0]) : nb::tuple(nb::cast(tensors));
}

Path Convert<Path>::from(nb::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), static_cast<void*>(&encoded)) == 0) throw nb::python_error();
  return {nb::steal<nb::bytes>(encoded).c_str()};
}

}  // namespace brim::python
