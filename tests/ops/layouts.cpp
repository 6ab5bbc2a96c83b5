#include "layouts.h"

#include <brim/framework/tensor_impl.h>

#include <cstring>

namespace brim::testing {
namespace {

using detail::Array;

/// The element at a row-major position.
std::byte* element(const Array& array, int64_t position) {
  int64_t offset = 0;
  for (int axis = array.rank() - 1; axis >= 0; --axis) {
    offset += position % array.sizes[axis] * array.strides[axis];
    position /= array.sizes[axis];
  }
  return array.data + offset * item_size(array.dtype);
}

}  // namespace

Tensor with_layout(const Tensor& x, Layout layout) {
  const Tensor value = x.value();
  const Array& source = detail::array_of(value);
  Ints order =
      layout == Layout::channels_last ? detail::channels_last_order(x.ndim()) : detail::axis_range(0, x.ndim());
  if (layout == Layout::transposed) std::reverse(order.begin(), order.end());
  const int64_t step = layout == Layout::stepped ? 2 : 1;
  Ints room = source.sizes;
  for (int64_t& size : room) size *= step;
  const Tensor buffer = detail::allocate(detail::dense_array("with_layout", x.dtype(), Device(), room, order));

  Array target = detail::array_of(buffer);
  std::memset(target.data, x.dtype() == bool_ ? 1 : 0xff, target.bytes());
  target.sizes = source.sizes;
  if (layout == Layout::reversed && target.count() > 0) target.data = element(target, target.count() - 1);
  for (int64_t& stride : target.strides) stride *= layout == Layout::reversed ? -1 : step;
  for (int64_t i = 0; i < source.count(); ++i)
    std::memcpy(element(target, i), element(source, i), item_size(x.dtype()));
  return detail::share(target, buffer.impl().storage);
}

Tensor repeated_along(const Tensor& x, int axis) {
  const Tensor value = x.value();
  Array view = detail::array_of(value);
  view.strides[axis] = 0;
  return detail::share(view, value.impl().storage);
}

std::string bytes_of(const Tensor& x) {
  const Tensor dense = with_layout(x, Layout::row_major);
  return {static_cast<const char*>(dense.data()), static_cast<size_t>(detail::array_of(dense).bytes())};
}

}  // namespace brim::testing
