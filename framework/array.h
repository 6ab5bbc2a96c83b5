#pragma once

#include <cstddef>
#include <span>

#include "brim/framework/device.h"
#include "brim/framework/dtype.h"
#include "brim/framework/util/ints.h"

namespace brim::detail {

/// What inference and kernels see of a tensor. It owns nothing, and `data` is null until there is something to run.
struct Array {
  DType dtype = float32;
  Device device;
  Ints sizes;
  Ints strides;  // in elements; 0 on a broadcast axis, negative on a reversed one
  std::byte* data = nullptr;

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t count() const {
    int64_t product = 1;
    for (const int64_t size : sizes) product *= size;
    return product;
  }
  int64_t bytes() const { return count() * item_size(dtype); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// The inputs or the outputs of one operator.
class Arrays {
 public:
  using List = SmallVector<const Array*, 6>;

  Arrays(std::span<const Array* const> arrays) : arrays_(arrays) {}
  Arrays(const List& arrays) : arrays_(arrays.data(), arrays.size()) {}

  int size() const { return static_cast<int>(arrays_.size()); }
  const Array& operator[](int i) const { return *arrays_[i]; }
  auto begin() const { return arrays_.begin(); }
  auto end() const { return arrays_.end(); }

 private:
  std::span<const Array* const> arrays_;
};

// An "order" lists the axes from the outermost in memory to the innermost.
Ints memory_order(const Array& array);
/// (batch, spatial..., channel) for an array of shape (batch, channel, spatial...).
Ints channels_last_order(int rank);

/// An array with no gaps. Refuses negative sizes, too many axes, and a byte count that overflows.
Array dense_array(std::string_view op, DType dtype, Device device, Ints sizes, const Ints& order);
/// The same in row-major order.
Array dense_array(std::string_view op, DType dtype, Device device, Ints sizes);
/// The same with the order and device of `model`, which has the same rank.
Array dense_like(std::string_view op, const Array& model, DType dtype, Ints sizes);

bool is_dense(const Array& array, const Ints& order);
/// True if some element stands at several positions.
bool is_broadcast(const Array& array);
/// The strides that read `array` as if it had `sizes`.
Ints broadcast_strides(const Array& array, const Ints& sizes);

/// "float32 (2, 3)"
std::string to_string(const Array& array);

}  // namespace brim::detail
