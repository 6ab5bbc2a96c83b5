// NumPy and DLPack.

#include "arrays.h"

#include <nanobind/ndarray.h>

#include "bindings.h"
#include "brim/backends/cuda/api.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/ops/buffer.h"
#include "brim/ops/creation.h"

namespace brim::python {
namespace {

using namespace detail;

using Foreign = nb::ndarray<nb::ro>;

/// The memory of another library's array, which `given` then keeps alive.
Array memory_of(nb::handle object, Foreign& given) {
  if (!nb::try_cast(object, given, false)) {
    // The producer knows best why it cannot share.
    if (nb::hasattr(object, "__dlpack__")) object.attr("__dlpack__")();
    fail<TypeError>("from_dlpack: a {} does not share its memory by DLPack", class_name(object));
  }
  return foreign_array("from_dlpack", given.data(), {given.shape_ptr(), given.shape_ptr() + given.ndim()},
                       {.dtype = dtype_from_dlpack(given.dtype().code, given.dtype().bits, given.dtype().lanes),
                        .strides = {given.stride_ptr(), given.stride_ptr() + given.ndim()},
                        .device = device_from_dlpack(given.device_type(), given.device_id())});
}

Tensor share_memory(nb::handle object) {
  nb::ndarray<> writable;
  const bool is_writable = !PyCapsule_CheckExact(object.ptr()) && nb::try_cast(object, writable, false);
  const auto owner = std::make_shared<Foreign>();
  return borrow_or_copy(memory_of(object, *owner), owner, is_writable);
}

Tensor copy_from_numpy(nb::object array) {
  const nb::object given = array.attr("dtype");
  const auto dtype = from<DType>(given);
  // Bytes in another order, and strides that are no whole elements, are NumPy's to put right.
  bool is_usable = nb::cast<bool>(given.attr("isnative")) && nb::cast<bool>(array.attr("flags").attr("aligned"));
  for (const nb::handle stride : array.attr("strides")) is_usable &= nb::cast<int64_t>(stride) % item_size(dtype) == 0;
  if (!is_usable) array = array.attr("astype")(numpy_dtype(dtype));

  Foreign owner;
  Array source = memory_of(dtype == bfloat16 ? array.attr("view")("uint16") : array, owner);
  source.dtype = dtype;
  return copy_of(source);
}

/// The array keeps the tensor's value alive, which also stops `+=` from reusing its memory.
template <class Holder, class... Options>
nb::object share_as(const Tensor& value, DType dtype) {
  const Array& array = array_of(value);
  const SmallVector<size_t, 6> sizes(array.sizes.begin(), array.sizes.end());
  const nb::capsule owner(new Holder(value), [](void* held) noexcept { delete static_cast<Holder*>(held); });
  return nb::cast(nb::ndarray<Options...>(array.data, sizes.size(), sizes.data(), owner, array.strides.data(),
                                          {dlpack_code(dtype), static_cast<uint8_t>(8 * item_size(dtype)), 1},
                                          dlpack_device(array.device)));
}

/// Under a trace, this says why the value cannot be read.
Tensor present_value(const Tensor& x) {
  Tensor value = with_history(x.value());
  array_with_data(value);
  return value;
}

nb::object numpy_view(const Tensor& x) {
  const Tensor value = x.device().is_cpu() ? present_value(x) : x.readable(x.dtype());
  if (x.dtype() != bfloat16) return share_as<Tensor, nb::numpy, nb::ro>(value, x.dtype());
  return share_as<Tensor, nb::numpy, nb::ro>(value, uint16).attr("view")(numpy_dtype(bfloat16));
}

nb::object to_array(const Tensor& x, nb::handle dtype, std::optional<bool> copy) {
  check(x.device().is_cpu() || copy != false, "a tensor on {} cannot become a NumPy array without a copy", x.device());
  return nb::module_::import_("numpy").attr("array")(numpy_view(x), dtype, "copy"_a = copy);
}

nb::object to_capsule(const Tensor& x, nb::handle /*stream*/, nb::handle max_version, nb::handle dl_device,
                      std::optional<bool> copy) {
  if (!dl_device.is_none() && !dl_device.equal(nb::make_tuple(dlpack_device(x.device()), 0))) {
    throw nb::buffer_error("__dlpack__: the tensor is on another device; move it with `to` first");
  }
  Tensor value = present_value(x);
  const bool is_reversed = detail::is_reversed(array_of(value));
  if (is_reversed && copy == false) throw nb::buffer_error("__dlpack__: a reversed tensor is shared only as a copy");
  // Only DLPack 1.0 and later can say that memory is read-only.
  const bool would_lose_flag = is_read_only(value) && (max_version.is_none() || nb::cast<int>(max_version[0]) < 1);
  if (would_lose_flag && copy == false) throw nb::buffer_error("__dlpack__: read-only memory needs DLPack 1.0");
  if (is_reversed || would_lose_flag || copy == true) value = copy_of(array_of(value));
  if (!x.device().is_cpu()) cuda::synchronize();  // the consumer works on a stream of its own
  const nb::object shared = is_read_only(value) ? share_as<Tensor, nb::array_api, nb::ro>(value, x.dtype())
                                                : share_as<Loan, nb::array_api>(value, x.dtype());
  return shared.attr("__dlpack__")("max_version"_a = max_version);
}

bool only_becomes_an_array(nb::handle data) {
  return !is_list(data) && !is_number(data) && !nb::hasattr(data, "__dlpack__") &&
         (nb::hasattr(data, "__array__") || nb::hasattr(data, "__array_interface__"));
}

Tensor create(nb::handle data, std::optional<DType> dtype, std::optional<Device> device, bool requires_grad) {
  Tensor result = make_tensor(data, dtype).detach();
  // Another library may write to the memory of the given tensor.
  if (tensor_in(data) != nullptr && !is_symbolic(result)) result = copy_of(array_of(result));
  return result.to(device.value_or(result.device())).requires_grad_(requires_grad);
}

}  // namespace

bool is_numpy(nb::handle object, const char* type) {
  PyObject* numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  if (numpy == nullptr) return false;
  const nb::object wanted = nb::getattr(numpy, type, nb::none());
  return wanted.is_type() && nb::isinstance(object, wanted);
}

Tensor make_tensor(nb::handle data, std::optional<DType> dtype) {
  Tensor result;
  if (const Tensor* tensor = tensor_in(data)) {
    result = tensor->value();
  } else if (const Dim* size = dim_in(data)) {
    result = size->to_tensor();
  } else if (is_numpy(data, "ndarray") || is_numpy(data, "generic") || only_becomes_an_array(data)) {
    result = copy_from_numpy(nb::module_::import_("numpy").attr("asarray")(data));
  } else if (is_list(data) || is_number(data)) {
    return tensor_from_lists(data, dtype);
  } else if (nb::hasattr(data, "__dlpack__")) {
    // PyTorch shares neither a tensor that requires a gradient nor one whose conjugation or sign is pending.
    nb::object plain = nb::borrow(data);
    for (const char* step : {"detach", "resolve_conj", "resolve_neg"}) {
      if (nb::hasattr(plain, step)) plain = plain.attr(step)();
    }
    Foreign owner;
    result = copy_of(memory_of(plain, owner));
  } else {
    wrong_type("a tensor, an array, a number or a list of them", data);
  }
  return dtype ? result.astype(*dtype) : result;
}

void bind_arrays(Scopes& scopes) {
  scopes.root.def("tensor", create, "data"_a, "dtype"_a = nb::none(), "device"_a = nb::none(),
                  "requires_grad"_a = false,
                  "Copies an array, which keeps its dtype, or numbers, which give bool, int64, float32 or complex64.");
  scopes.root.def("from_dlpack", share_memory, "x"_a,
                  "Shares the memory of another library's array. Brim never writes to it.");
  scopes.tensor
      .def(
          "numpy", [](const Tensor& x) { return numpy_view(x).attr("copy")(); },
          nb::sig("def numpy(self) -> brim._types.Array"), "A copy as a NumPy array.")
      .def(
          "tolist", [](const Tensor& x) { return numpy_view(x).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "The elements as nested lists of Python's numbers.")
      .def("__array__", to_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                   "brim._types.Array"),
           "A read-only view.")
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none(), "Shares the memory of the present value.")
      .def("__dlpack_device__", [](const Tensor& x) { return nb::make_tuple(dlpack_device(x.device()), 0); });
  scopes.tensor.def("__array_ufunc__", [](nb::handle /*self*/, const nb::args& args, const nb::kwargs& options) {
    return nb::module_::import_("brim._numpy").attr("apply_ufunc")(*args, **options);
  });

  // For pickle.
  scopes.detail.def("to_bytes", [](const Tensor& x) {
    const Tensor dense = x.readable(x.dtype());
    return nb::bytes(dense.data(), array_of(dense).bytes());
  });
  scopes.detail.def("from_bytes", [](const nb::bytes& data, const Ints& shape, DType dtype) {
    const int64_t bytes = dense_array("from_bytes", dtype, Device(), shape).bytes();
    check(std::cmp_equal(bytes, data.size()), "{} {} needs {} bytes, not {}", dtype, shape, bytes, data.size());
    return from_bytes(data.data(), shape, dtype);
  });
}

}  // namespace brim::python
