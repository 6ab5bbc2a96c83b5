#pragma once

#include <optional>

#include "brim/framework/array.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/ops/program.h"

namespace brim::detail {

/// An input as a kernel wants it: dense in `order`, in `dtype`. Copies only if it is not so already.
class StagedInput {
 public:
  /// By default it stays on its device.
  StagedInput(const Array& source, DType dtype, const Ints& order, std::optional<Device> device = {})
      : array_(dense_array("copy", dtype, device.value_or(source.device), source.sizes, order)) {
    if (source.dtype == dtype && source.device == array_.device && is_dense(source, order)) {
      array_.data = source.data;
    } else {
      array_.data = storage_.emplace(array_.bytes(), array_.device).data();
      copy_array(source, array_);
    }
  }

  const Array& operator*() const { return array_; }
  const Array* operator->() const { return &array_; }

 private:
  Array array_;
  std::optional<Storage> storage_;
};

/// Up to five inputs, each row-major in its own dtype.
class DenseInputs {
 public:
  explicit DenseInputs(Arrays inputs) {
    for (int i = 0; i < inputs.size(); ++i)
      arrays_.push_back(&*staged_.at(i).emplace(inputs[i], inputs[i].dtype, axis_range(0, inputs[i].rank())));
  }

  Arrays operator*() const { return arrays_; }

 private:
  std::array<std::optional<StagedInput>, 5> staged_;
  Arrays::List arrays_;
};

/// `StagedInput` for an output. `commit` moves the result to its place, if it was not written there.
class StagedOutput {
 public:
  StagedOutput(const Array& destination, DType dtype, const Ints& order)
      : destination_(destination), array_(dense_array("copy", dtype, destination.device, destination.sizes, order)) {
    const bool direct = destination.dtype == dtype && is_dense(destination, order);
    array_.data = direct ? destination.data : storage_.emplace(array_.bytes(), array_.device).data();
  }

  const Array& operator*() const { return array_; }
  const Array* operator->() const { return &array_; }
  void commit() const {
    if (storage_) copy_array(array_, destination_);
  }

 private:
  const Array& destination_;
  Array array_;
  std::optional<Storage> storage_;
};

}  // namespace brim::detail
