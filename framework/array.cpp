#include "brim/framework/array.h"

#include <cstdlib>

#include "brim/framework/util/check.h"

namespace brim::detail {

Ints memory_order(const Array& array) {
  // The stride of a broadcast or size-1 axis says nothing, so such an axis keeps its place.
  const auto is_placed = [&](int64_t axis) { return array.sizes[axis] != 1 && array.strides[axis] != 0; };
  Ints order = axis_range(0, array.rank());
  const auto is_wider = [](int64_t a, int64_t b) { return std::abs(a) > std::abs(b); };
  if (std::is_sorted(array.strides.begin(), array.strides.end(), is_wider)) return order;
  for (int i = 1; i < array.rank(); ++i) {
    if (!is_placed(i)) continue;
    for (int position = i, before = i - 1; before >= 0; --before) {
      if (!is_placed(before)) continue;
      if (std::abs(array.strides[order[before]]) >= std::abs(array.strides[order[position]])) break;
      std::swap(order[before], order[position]);
      position = before;
    }
  }
  return order;
}

Ints channels_last_order(int rank) {
  Ints order = axis_range(0, rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Array dense_array(std::string_view op, DType dtype, Device device, Ints sizes, const Ints& order) {
  check(sizes.size() <= max_rank, "{}: {} axes are more than the limit of {}", op, sizes.size(), max_rank);
  Ints strides(sizes.size());
  int64_t stride = 1;
  int64_t bytes = item_size(dtype);
  for (size_t i = sizes.size(); i-- > 0;) {
    const int64_t size = sizes[order[i]];
    check(size >= 0 || size == any_size, "{}: shape {} has a negative size", op, sizes);
    strides[order[i]] = stride;
    if (size <= 1) continue;
    check(!__builtin_mul_overflow(bytes, size, &bytes), "{}: shape {} overflows a 64-bit byte count", op, sizes);
    stride *= size;
  }
  return {.dtype = dtype, .device = device, .sizes = std::move(sizes), .strides = std::move(strides)};
}

Array dense_array(std::string_view op, DType dtype, Device device, Ints sizes) {
  const Ints order = axis_range(0, static_cast<int>(sizes.size()));
  return dense_array(op, dtype, device, std::move(sizes), order);
}

Array dense_like(std::string_view op, const Array& model, DType dtype, Ints sizes) {
  return dense_array(op, dtype, model.device, std::move(sizes), memory_order(model));
}

bool is_dense(const Array& array, const Ints& order) {
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    const int64_t size = array.sizes[order[i]];
    if (size > 1 && array.strides[order[i]] != stride) return false;
    stride *= size;
  }
  return true;
}

bool is_broadcast(const Array& array) {
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.sizes[axis] > 1 && array.strides[axis] == 0) return true;
  }
  return false;
}

Ints broadcast_strides(const Array& array, const Ints& sizes) {
  Ints strides(sizes.size(), 0);
  const size_t added = sizes.size() - array.rank();
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (array.sizes[axis] != 1) strides[added + axis] = array.strides[axis];
  }
  return strides;
}

std::string to_string(const Array& array) { return text("{} {}", array.dtype, array.sizes); }

}  // namespace brim::detail
