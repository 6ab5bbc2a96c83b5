#pragma once

#include "brim/framework/array.h"
#include "brim/framework/tensor.h"

/// From <dlpack/dlpack.h>.
struct DLManagedTensor;

namespace brim {

struct BufferOptions {
  /// By default that of the pointer.
  std::optional<DType> dtype;
  /// In elements, and of any sign. By default row-major.
  Ints strides;
  /// Is kept for as long as any tensor uses the memory. Without one, the caller sees to that.
  std::shared_ptr<const void> owner;
  Device device;
};

/// A tensor over the caller's memory, with no copy. Brim never writes to it, and each call reads it anew.
Tensor from_buffer(const void* data, const Ints& shape, const BufferOptions& options);
template <Element T>
Tensor from_buffer(const T* data, const Ints& shape, BufferOptions options = {}) {
  options.dtype = options.dtype.value_or(dtype_of<T>());
  return from_buffer(static_cast<const void*>(data), shape, options);
}

/// Shares another library's tensor. Its deleter is called after the last use, or at once if it is refused.
Tensor from_dlpack(DLManagedTensor* tensor);
/// Shares the present value, until the receiver calls the deleter. What is reversed or read-only is copied.
DLManagedTensor* to_dlpack(const Tensor& tensor);

namespace detail {

// DLPack's numbers.
uint8_t dlpack_code(DType dtype);
int dlpack_device(Device device);
DType dtype_from_dlpack(int code, int bits, int lanes);
Device device_from_dlpack(int type, int index);

/// Checks the layout of another library's memory.
Array foreign_array(std::string_view op, const void* data, const Ints& shape, const BufferOptions& options);
/// Borrows it, unless it holds bools other than 0 and 1.
Tensor borrow_or_copy(const Array& array, std::shared_ptr<const void> owner, bool is_writable);
/// A dense copy, with the axes in the same order in memory.
Tensor copy_of(Array source);
/// PyTorch has no negative strides, and does not survive being given one.
bool is_reversed(const Array& array);

}  // namespace detail
}  // namespace brim
