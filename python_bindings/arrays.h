#pragma once

#include "convert.h"

// Tensors from and to the arrays and lists of other libraries.
namespace brim::python {

/// `isinstance(object, numpy.<type>)`. NumPy starts threads, so it is imported only when an array is asked for.
bool is_numpy(nb::handle object, const char* type);
nb::object numpy_dtype(DType dtype);
nb::object wrap_dim(const Dim& size);

/// A tensor with the values of a number, nested lists, or an array of any library. An array is copied and keeps its
/// dtype, unless one is given. A tensor keeps its history.
Tensor make_tensor(nb::handle data, std::optional<DType> dtype = {});

/// The same for numbers and lists alone.
Tensor tensor_from_lists(nb::handle data, std::optional<DType> dtype);

}  // namespace brim::python
