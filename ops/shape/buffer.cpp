#include "brim/ops/buffer.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "brim/framework/backend.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/program.h"
#include "brim/ops/reduce.h"

namespace brim {
namespace {

using namespace detail;

/// kDLBool, which DLPack has had since 0.8.
constexpr uint8_t dlpack_bool = 6;

struct LentTensor {
  explicit LentTensor(const Tensor& value) : loan(value), array(array_of(value)) {}

  Loan loan;
  Array array;
  DLManagedTensor managed{{.data = array.data,
                           .device = {static_cast<DLDeviceType>(dlpack_device(array.device)), 0},
                           .ndim = array.rank(),
                           .dtype = {dlpack_code(array.dtype), static_cast<uint8_t>(8 * item_size(array.dtype)), 1},
                           .shape = array.sizes.data(),
                           .strides = array.strides.data()},
                          this,
                          [](DLManagedTensor* done) { delete static_cast<LentTensor*>(done->manager_ctx); }};
};

}  // namespace

uint8_t detail::dlpack_code(DType dtype) {
  if (dtype == bool_) return dlpack_bool;
  if (is_integer(dtype)) return is_signed_integer(dtype) ? kDLInt : kDLUInt;
  return dtype == bfloat16 ? kDLBfloat : is_complex(dtype) ? kDLComplex : kDLFloat;
}

int detail::dlpack_device(Device device) { return device.is_cpu() ? kDLCPU : kDLCUDA; }

DType detail::dtype_from_dlpack(int code, int bits, int lanes) {
  for (const DType dtype : all_dtypes) {
    if (dlpack_code(dtype) == code && 8 * item_size(dtype) == bits && lanes == 1) return dtype;
  }
  fail<TypeError>("from_dlpack: Brim has no dtype of DLPack's code {} with {} bits{}", code, bits,
                  lanes == 1 ? "" : " in several lanes");
}

Device detail::device_from_dlpack(int type, int index) {
  if (type == kDLCPU || type == kDLCUDAHost) return {};
  check(type == kDLCUDA && index == 0,
        "from_dlpack: the memory is on DLPack device ({}, {}), and Brim uses the CPU and the first GPU", type, index);
  return {"cuda"};
}

Array detail::foreign_array(std::string_view op, const void* data, const Ints& shape, const BufferOptions& options) {
  check<TypeError>(options.dtype.has_value(), "{}: the pointer has no type, so give a dtype", op);
  require_available(options.device);
  Array array = dense_array(op, *options.dtype, options.device, shape);
  check(options.strides.empty() || options.strides.size() == shape.size(),
        "{}: the strides {} do not suit the shape {}", op, options.strides, shape);
  if (!options.strides.empty()) array.strides = options.strides;
  check(data != nullptr || array.count() == 0, "{}: the pointer is null", op);
  check(reinterpret_cast<uintptr_t>(data) % item_size(real_dtype(array.dtype)) == 0,
        "{}: the memory is not aligned for {}; copy it with `tensor` or `from_bytes`", op, array.dtype);
  array.data = static_cast<std::byte*>(const_cast<void*>(data));
  return array;
}

Tensor detail::copy_of(Array source) {
  Tensor copy = allocate(dense_like("tensor", source, source.dtype, source.sizes));
  // To other libraries any byte but 0 is true, and kernels rely on 1.
  if (source.dtype == bool_) source.dtype = uint8;
  const auto work = [&] { copy_array(source, array_of(copy)); };
  source.count() >= long_work_elements ? run_long(work) : work();
  return copy;
}

Tensor detail::borrow_or_copy(const Array& array, std::shared_ptr<const void> owner, bool is_writable) {
  if (array.dtype == bool_) {
    const TracerScope untraced(nullptr);
    Array bytes = array;
    bytes.dtype = uint8;
    if (any(share(bytes, nullptr) > 1).item<bool>()) return copy_of(array);
  }
  return borrow(array, std::const_pointer_cast<void>(std::move(owner)), is_writable);
}

bool detail::is_reversed(const Array& array) {
  return std::ranges::any_of(array.strides, [](int64_t stride) { return stride < 0; });
}

Tensor from_buffer(const void* data, const Ints& shape, const BufferOptions& options) {
  return borrow_or_copy(foreign_array("from_buffer", data, shape, options), options.owner, false);
}

void Tensor::copy_to(void* destination, size_t count, DType dtype) const {
  Tensor content = value();
  const Array target = dense_array("copy_to", dtype, Device(), array_with_data(content).sizes);
  check(std::cmp_equal(count, target.count()), "copy_to: the tensor has {} elements, and the destination {}",
        target.count(), count);
  // The destination may be the very memory that the tensor borrows.
  if (may_change(content)) content = copy_of(array_of(content));
  copy_array(array_of(content), foreign_array("copy_to", destination, target.sizes, {dtype}));
}

Tensor from_dlpack(DLManagedTensor* tensor) {
  check(tensor != nullptr, "from_dlpack: the pointer is null");
  const std::shared_ptr<DLManagedTensor> owner(tensor, [](DLManagedTensor* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  const DLTensor& given = tensor->dl_tensor;
  check(given.ndim >= 0 && given.ndim <= max_rank, "from_dlpack: it has {} axes", given.ndim);
  const BufferOptions options{
      .dtype = dtype_from_dlpack(given.dtype.code, given.dtype.bits, given.dtype.lanes),
      .strides = given.strides == nullptr ? Ints() : Ints(given.strides, given.strides + given.ndim),
      .device = device_from_dlpack(given.device.device_type, given.device.device_id)};
  const void* data = static_cast<std::byte*>(given.data) + given.byte_offset;
  return borrow_or_copy(foreign_array("from_dlpack", data, {given.shape, given.shape + given.ndim}, options), owner,
                        true);
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  Tensor value = with_history(tensor.value());
  if (is_reversed(array_with_data(value)) || is_read_only(value)) value = copy_of(array_of(value));
  synchronize(value.device());  // the receiver works on a stream of its own
  return &(new LentTensor(value))->managed;
}

}  // namespace brim
