#include "brim/ops/max_pool.h"

#include "brim/framework/check.h"
#include "brim/ops/cpu/max_pool.h"
#include "brim/ops/creation.h"
#include "brim/ops/cuda/windows.h"
#include "brim/ops/define.h"
#include "brim/ops/indexing.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

/// The second output is each maximum's row-major position among the spatial axes.
struct MaxPool : PoolOptions {
  static constexpr std::string_view name = "max_pool";
  static constexpr Traits traits{.keeps = Keeps::output(1)};
  static constexpr bool runs_on_any_device = true;

  Attributes attributes() {
    return {{"kernel_size", &kernel_size},
            {"stride", &stride},
            {"padding", &padding},
            {"dilation", &dilation},
            {"ceil_mode", &ceil_mode}};
  }

  Window window(const Array& x) const {
    return make_window(name, spatial_rank(name, x), kernel_size, stride.empty() ? kernel_size : stride, padding,
                       dilation);
  }

  /// Every window must read some of the input.
  void check_padding(const WindowAxis& axis, int64_t size) const {
    const int64_t widest = std::max(axis.before, axis.after);
    check(widest <= axis.span(name) / 2, "{}: padding {} must be at most half of the kernel's span {}", name, widest,
          axis.span(name));
    check(widest == 0 || size == any_size || axis.dilation <= size,
          "{}: with padding, dilation {} must be at most the input size {}", name, axis.dilation, size);
  }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(is_floating(x.dtype) || (is_integer(x.dtype) && item_size(x.dtype) <= 4),
                     "{}: the input is {}, and must be floating or an integer of at most 32 bits", name, x.dtype);
    const Window axes = window(x);
    const Ints sizes = windowed_sizes(name, x.sizes, axes, ceil_mode);
    for (size_t i = 0; i < axes.size(); ++i) check_padding(axes[i], x.sizes[2 + i]);
    check(element_count(name, Ints(x.sizes.begin() + 2, x.sizes.end())) <= std::numeric_limits<int32_t>::max(),
          "{}: the input has shape {}, and must have fewer than 2^31 positions in a channel", name, x.sizes);
    const Ints order = channels_last_order(x.rank());
    return {dense_array(name, x.dtype, x.device, sizes, order), dense_array(name, int32, x.device, sizes, order)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    const auto kernel = outputs[0].device.is_cpu() ? cpu::max_pool : cuda::max_pool;
    kernel(inputs[0], window(inputs[0]), outputs[0], outputs[1]);
  }

  Tensors gradient(const Backward& backward) const {
    const Tensor& grad = backward.grad();
    const Shape shape = backward.shape();
    const Shape flat{shape[0], shape[1], count_along(shape, axis_range(2, grad.ndim()))};
    const Tensor zeros = broadcast_zeros(flat, grad.dtype(), grad.device());
    return {reshape(scatter_add(zeros, flatten(backward.output(1), 2), flatten(grad, 2), 2), shape)};
  }
};

const bool registered = register_ops<MaxPool>();

}  // namespace
}  // namespace detail

Tensor max_pool(const Tensor& x, const PoolOptions& options) { return detail::call(detail::MaxPool{options}, {x}); }

}  // namespace brim
