#include "brim/ops/pad/function.h"

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/pad/operator.h"

namespace brim::detail {
namespace {

/// The line along `axis` that is number `index` in row-major order.
Array line_of(const Array& array, int axis, int64_t index) {
  Array line{.dtype = array.dtype, .sizes = {array.sizes[axis]}, .strides = {array.strides[axis]}, .data = array.data};
  for (int other = array.rank() - 1; other >= 0; --other) {
    if (other == axis) continue;
    line.data += index % array.sizes[other] * array.strides[other] * item_size(array.dtype);
    index /= array.sizes[other];
  }
  return line;
}

}  // namespace

Tensor pad_by_function(const Tensor& x, const Shape& widths, bool crop, const PadFunction& function) {
  check(current_tracer() == nullptr && !is_symbolic(x),
        "pad: a function as the mode runs eagerly only, and cannot be traced; use a named mode, or pad outside");
  check(!x.requires_grad() || !is_grad_enabled(),
        "pad: a function as the mode has no gradient; use a named mode, or detach the input");
  Pad extension{.widths = widths, .crop = crop};
  extension.infer(Arrays::List{&array_of(x.value())});
  Pad window = extension;
  for (Dim& width : extension.widths) width = maximum(width, 0);
  for (Dim& width : window.widths) width = minimum(width, 0);

  // A copy, because with no width to add the pad would share the input's memory.
  const Tensor result = dense_copy(array_of(call(extension, {x.to(Device())})));
  const Array& padded = array_of(result);
  for (int axis = 0; axis < padded.rank() && padded.count() > 0; ++axis) {
    for (int64_t index = 0; index < padded.count() / padded.sizes[axis]; ++index) {
      const Array place = line_of(padded, axis, index);
      Tensor line = dense_copy(place);
      function(line, extension.widths[2 * axis], extension.widths[2 * axis + 1], axis);
      check(line.sizes() == place.sizes, "pad: the function changed the shape of a line on axis {} from {} to {}", axis,
            place.sizes, line.sizes());
      copy_array(array_of(line.to(Device()).value()), place);
    }
  }
  return call(window, {result.to(x.device())});
}

}  // namespace brim::detail
