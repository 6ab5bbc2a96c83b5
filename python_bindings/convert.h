#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <optional>
#include <vector>

#include "brim/framework/tensor.h"
#include "brim/framework/util/check.h"

// How Python's values become Brim's and back. Do not include nanobind's casters for optional, vector or map: they
// cannot pass on an exception, and a conversion here may throw one that says what is wrong with the value.
namespace brim::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Makes nanobind try the next overload, and then list the signatures.
struct WrongType : TypeError {
  using TypeError::TypeError;
};

std::string class_name(nb::handle object);
[[noreturn]] void wrong_type(std::string_view wanted, nb::handle given);

struct Origin;

/// What a Python `Tensor` holds. Bound functions take a `Tensor`, unless they give the object a new value.
struct Handle {
  Tensor tensor;
  std::shared_ptr<Origin> origin;
};

/// Null unless `object` is a Tensor.
Tensor* tensor_in(nb::handle object);
/// Null unless `object` is a size under a trace.
const Dim* dim_in(nb::handle object);
/// True for Python's and NumPy's numbers.
bool is_number(nb::handle object);
inline bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()) || PyRange_Check(object.ptr());
}
/// A list, or an array or tensor that is not 0-d.
bool has_items(nb::handle object);

/// Each specialisation has a `name` for signatures, `from`, and `to` if the type is ever returned.
template <class T>
struct Convert;

template <class T>
concept Converted = requires { Convert<T>::name; };

template <class T>
T from(nb::handle object) {
  if constexpr (Converted<T>) {
    return Convert<T>::from(object);
  } else {
    T value{};
    if (!nb::try_cast(object, value)) wrong_type(nb::detail::make_caster<T>::Name.text, object);
    return value;
  }
}

using nb::detail::const_name;
using nb::detail::io_name;

/// Also takes anything that `brim.tensor` does. None is the undefined tensor.
template <>
struct Convert<Tensor> {
  static constexpr auto name = io_name("brim._types.TensorLike", "brim._core.Tensor");
  static Tensor from(nb::handle object);
  static nb::object to(Tensor tensor);
};

template <>
struct Convert<Operand> {
  static constexpr auto name = const_name("brim._types.TensorLike");
  static Operand from(nb::handle object);
};

template <>
struct Convert<Scalar> {
  static constexpr auto name = io_name("complex", "typing.Any");
  static Scalar from(nb::handle object);
  static nb::object to(const Scalar& scalar);
};

/// An int, unless it is symbolic.
template <>
struct Convert<Dim> {
  static constexpr auto name = io_name("typing.SupportsIndex", "int");
  static Dim from(nb::handle object);
  static nb::object to(const Dim& size);
};

/// One integer, a sequence of them, or an integer tensor.
template <>
struct Convert<Shape> {
  static constexpr auto name = io_name("brim._types.Sizes", "tuple[int, ...]");
  static Shape from(nb::handle object);
  static nb::object to(const Shape& shape);
};

template <>
struct Convert<Ints> {
  static constexpr auto name = Convert<Shape>::name;
  static Ints from(nb::handle object);
  static nb::object to(const Ints& values) { return Convert<Shape>::to(values); }
};

/// None is all axes.
template <>
struct Convert<Axes> {
  static constexpr auto name = const_name("brim._types.Sizes");
  static Axes from(nb::handle object) { return object.is_none() ? Axes() : Axes(Convert<Ints>::from(object)); }
};

/// Also takes NumPy's and PyTorch's dtypes, names, and Python's number types.
template <>
struct Convert<DType> {
  static constexpr auto name = io_name("brim._types.DTypeLike", "brim._core.DType");
  static DType from(nb::handle object);
  static nb::object to(DType dtype);
};

/// A name. None is the CPU.
template <>
struct Convert<Device> {
  static constexpr auto name = const_name("str");
  static Device from(nb::handle object);
  static nb::object to(Device device) { return nb::cast(to_string(device)); }
};

template <>
struct Convert<TensorDict> {
  static constexpr auto name =
      io_name("collections.abc.Mapping[str, brim._types.TensorLike]", "dict[str, brim._core.Tensor]");
  static TensorDict from(nb::handle object);
  static nb::object to(const TensorDict& tensors);
};

/// A file's name: str, bytes or a path object.
struct Path : std::string {};

template <>
struct Convert<Path> {
  static constexpr auto name = const_name("str | os.PathLike[str]");
  static Path from(nb::handle object);
};

template <class T>
struct Convert<std::optional<T>> {
  static constexpr auto name = nb::detail::optional_name(nb::detail::make_caster<T>::Name);
  static std::optional<T> from(nb::handle object) {
    return object.is_none() ? std::optional<T>() : std::optional<T>(python::from<T>(object));
  }
  static nb::object to(const std::optional<T>& value) { return value ? nb::cast(*value) : nb::none(); }
};

/// Any iterable but a string.
template <class T>
struct Convert<std::vector<T>> {
  static constexpr auto name = io_name("collections.abc.Iterable", "list") + const_name("[") +
                               nb::detail::make_caster<T>::Name + const_name("]");
  static std::vector<T> from(nb::handle object) {
    if (nb::isinstance<nb::str>(object) || !nb::isinstance<nb::iterable>(object)) wrong_type("a sequence", object);
    std::vector<T> items;
    for (const nb::handle item : object) items.push_back(python::from<T>(item));
    return items;
  }
  static nb::object to(const std::vector<T>& items) {
    nb::list list;
    for (const T& item : items) list.append(item);
    return list;
  }
};

nb::object one_or_tuple(const Tensors& tensors);

/// The enum whose value has the position of `given` among `names`.
template <class Enum>
Enum parse_choice(std::string_view option, const std::string& given, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found == names.end()) fail("{} must be one of {}, and is '{}'", option, comma_separated(names), given);
  return static_cast<Enum>(found - names.begin());
}

template <class T>
struct Caster {
  using Value = T;
  static constexpr auto Name = Convert<T>::name;
  template <class U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle source, uint32_t /*flags*/, nb::detail::cleanup_list* /*cleanup*/) {
    try {
      value.emplace(Convert<T>::from(source));
      return true;
    } catch (const WrongType&) {
      return false;
    }
  }

  template <class U>
  static nb::handle from_cpp(U&& result, nb::rv_policy /*policy*/, nb::detail::cleanup_list* /*cleanup*/) {
    return Convert<T>::to(std::forward<U>(result)).release();
  }

  explicit operator T*() { return &*value; }
  explicit operator T&() { return *value; }
  explicit operator T&&() { return std::move(*value); }

  std::optional<T> value;
};

}  // namespace brim::python

template <brim::python::Converted T>
struct nanobind::detail::type_caster<T> : brim::python::Caster<T> {};

// Outranks nanobind's caster for enums.
template <>
struct nanobind::detail::type_caster<brim::DType> : brim::python::Caster<brim::DType> {};
