#include "brim/framework/tensor.h"

#include "brim/framework/state/cell.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace {

const detail::TensorImpl& used(const Tensor& handle) {
  handle.note_use();
  return handle.impl();
}

}  // namespace

Ints Axes::resolve(std::string_view op, int rank) const {
  if (!axes_) return detail::axis_range(0, rank);
  Ints axes = detail::normalize_axes(op, *axes_, rank);
  std::sort(axes.begin(), axes.end());
  return axes;
}

void Tensor::fail_undefined() {
  fail("the tensor is undefined: it was never given a value, or it is a gradient that backward has not computed");
}

DType Tensor::dtype() const { return used(*this).array.dtype; }
Device Tensor::device() const { return used(*this).array.device; }
int Tensor::ndim() const { return used(*this).array.rank(); }

Dim Tensor::size(int64_t axis) const {
  const int index = detail::normalize_axis("size", axis, ndim());
  return impl_->tracer ? impl_->tracer->size(*this, index) : Dim(impl_->array.sizes[index]);
}

Shape Tensor::shape() const {
  if (!used(*this).tracer) return impl_->array.sizes;
  Shape result;
  for (int axis = 0; axis < ndim(); ++axis) result.push_back(size(axis));
  return result;
}

Dim Tensor::numel() const {
  if (!used(*this).tracer) return impl_->array.count();
  Dim count = 1;
  for (const Dim& size : shape()) count *= size;
  return count;
}

const Ints& Tensor::sizes() const {
  if (used(*this).tracer) {
    for (const Dim& size : shape()) static_cast<void>(int64_t{size});
  }
  return impl_->array.sizes;
}

const detail::Array& detail::array_with_data(const Tensor& tensor) {
  const TensorImpl& impl = used(tensor);
  check(!impl.tracer && !(impl.cell && current_tracer() != nullptr),
        "a tensor's data cannot be read while it is traced, nor after it has been kept from a trace; choose between "
        "tensors with `where`, branch with `cond` or `while_loop`, or return the tensor, or assign it to a Buffer, and "
        "read it outside");
  check(!impl.cell, "data: a cell's memory changes with its value; call `readable` first");
  return impl.array;
}

const void* Tensor::data() const {
  const detail::Array& array = detail::array_with_data(*this);
  check(array.device.is_cpu() && (array.count() == 0 || is_dense(array, detail::axis_range(0, array.rank()))),
        "data: the elements do not lie in row-major order on the CPU; call `readable` first, or `copy_to`");
  return array.data;
}

Scalar Tensor::item() const {
  const Tensor dense = readable(dtype());
  check(dense.impl().array.count() == 1, "item: the tensor has shape {} and not one element", dense.sizes());
  return Scalar::load(dtype(), dense.data());
}

namespace detail {
namespace {

/// Builds the array where it will stay. In a small operator, each move of one shows.
Tensor holding(Array&& array, std::shared_ptr<Storage>&& storage) {
  struct Parts {
    Array& array;
    std::shared_ptr<Storage>& storage;

    explicit operator TensorImpl() const { return {.array = std::move(array), .storage = std::move(storage)}; }
  };
  return Tensor(std::make_shared<TensorImpl>(Parts{array, storage}));
}

}  // namespace

Arrays::List arrays_of(std::span<const Tensor> tensors) {
  Arrays::List arrays;
  for (const Tensor& tensor : tensors) arrays.push_back(&array_of(tensor));
  return arrays;
}

Tensor allocate(Array layout) {
  auto storage = std::make_shared<Storage>(layout.bytes(), layout.device);
  layout.data = storage->data();
  return holding(std::move(layout), std::move(storage));
}

Tensor share(Array array, std::shared_ptr<Storage> storage) { return holding(std::move(array), std::move(storage)); }

Tensor scalar_tensor(const Scalar& value, DType dtype) {
  Tensor result = allocate({.dtype = dtype});
  value.store(dtype, array_of(result).data);
  return result;
}

Tensor with_history(Tensor value, std::shared_ptr<History> history, int output) {
  if (!history && !value.impl().history) return value;
  if (value.impl_pointer().use_count() > 1) value = Tensor(std::make_shared<TensorImpl>(value.impl()));
  value.impl().history = std::move(history);
  value.impl().history_output = output;
  return value;
}

}  // namespace detail
}  // namespace brim
