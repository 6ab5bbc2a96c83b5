#include "brim/ops/max_pool.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

/// Each element of `x` at the positions that `MaxPool` gave.
Tensor at_positions(const Tensor& x, const Tensor& positions) {
  return reshape(take_along_axis(flatten(x, 2), flatten(positions, 2), 2), positions.shape());
}

/// The second output is each maximum's row-major position among the spatial axes.
struct MaxPool : PoolOptions {
  static constexpr std::string_view name = "max_pool";
  static constexpr Traits traits{.keeps = Keeps::output(1)};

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
    kernels::max_pool[outputs[0].device](inputs[0], window(inputs[0]), outputs[0], outputs[1]);
  }

  Capabilities capabilities(Arrays inputs) const { return {.max_pool = window(inputs[0]), .is_per_sample = true}; }

  Tensors gradient(const Backward& backward) const;
};

/// From the gradient of the maxima, and their positions. Each of those must lie in its own window.
struct MaxPoolGradient {
  static constexpr std::string_view name = "max_pool_gradient";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::input(1)};

  MaxPool pool;
  Shape input_shape;

  Attributes attributes() {
    Attributes all = pool.attributes();
    all.push_back({"input_shape", &input_shape});
    return all;
  }

  Outputs infer(Arrays inputs) const {
    const Array& grad = inputs[0];
    check<TypeError>(is_floating(grad.dtype) && inputs[1].dtype == int32,
                     "{}: takes a floating gradient and int32 positions, not {} and {}", name, grad, inputs[1]);
    const Array input = dense_array(name, grad.dtype, grad.device, input_shape.hints(),
                                    channels_last_order(static_cast<int>(input_shape.size())));
    const Ints expected = pool.infer(Arrays::List{&input})[0].sizes;
    check(sizes_agree(grad.sizes, expected) && sizes_agree(inputs[1].sizes, expected),
          "{}: for input_shape {} both inputs must have shape {}, not {} and {}", name, input_shape, expected,
          grad.sizes, inputs[1].sizes);
    return {input};
  }

  void run(Arrays inputs, Arrays outputs) const {
    kernels::max_pool_gradient[outputs[0].device](inputs[0], inputs[1], pool.window(outputs[0]), outputs[0]);
  }

  Capabilities capabilities(Arrays inputs) const {
    return {.max_pool_gradient = pool.window(inputs[0]), .is_per_sample = true};
  }

  static Tensors gradient(const Backward& backward) { return {at_positions(backward.grad(), backward.input(1)), {}}; }
};

Tensors MaxPool::gradient(const Backward& backward) const {
  return {call(MaxPoolGradient{*this, backward.shape()}, {backward.grad(), backward.output(1)})};
}

BRIM_AT_STARTUP { register_ops<MaxPool, MaxPoolGradient>(); }

}  // namespace
}  // namespace detail

Tensor max_pool(const Tensor& x, const PoolOptions& options) { return detail::call(detail::MaxPool{options}, {x}); }

Pooled max_pool_with_indices(const Tensor& x, const PoolOptions& options) {
  const Tensors results = detail::call_all(detail::MaxPool{options}, {&x, 1});
  return {results[0], results[1].astype(int64)};
}

// Axis by axis from the last, which finds the first of equals in row-major order.
Pooled adaptive_max_pool(const Tensor& x, const Shape& output_sizes) {
  const detail::TracerScope scope(x);
  const int axes = detail::spatial_rank("adaptive_max_pool", detail::array_of(x));
  check(output_sizes.size() == 1 || std::ssize(output_sizes) == axes,
        "adaptive_max_pool: output_size needs one value, or one for each of {} axes, but is {}", axes, output_sizes);
  Pooled result{x, {}};
  Dim stride = 1;
  for (int axis = x.ndim() - 1; axis >= 2; --axis) {
    const Dim size = x.size(axis);
    const Dim& count = output_sizes[(axis - 2) % output_sizes.size()];
    check(size.hint() != 0 && (count.hint() > 0 || count.hint() == any_size),
          "adaptive_max_pool: an axis of size {} cannot have {} windows", size.hint(), count.hint());
    const Tensor windows = expand_dims(arange(count, int64, x.device()), 1);
    const Tensor firsts = floor_divide(windows * size, count);
    const Tensor lasts = floor_divide((windows + 1) * size - 1, count);
    const Tensor taps = minimum(firsts + arange(minimum(size / count + 2, size), int64, x.device()), lasts);
    Shape line(x.ndim() - axis, 1);
    line[0] = count;
    const Tensor chosen = argmax(take(result.output, taps, axis), axis + 1) + reshape(firsts, line);
    result.output = take_along_axis(result.output, chosen, axis);
    result.indices =
        result.indices.defined() ? chosen * stride + take_along_axis(result.indices, chosen, axis) : chosen;
    stride *= size;
  }
  return result;
}

}  // namespace brim
