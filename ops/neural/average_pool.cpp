#include "brim/ops/average_pool.h"

#include "brim/ops/engine/separable.h"
#include "brim/ops/neural/window.h"
#include "brim/ops/reduce.h"

namespace brim {
namespace detail {
namespace {

/// The positions [start, stop) of the input, added up and divided.
struct Span {
  int64_t start;
  int64_t stop;
  int64_t divisor;
};

/// Each output position is the average of `span_at(position)`.
template <class SpanAt>
AxisMap averaging_map(int64_t output_size, const SpanAt& span_at) {
  AxisMap windows;
  int64_t longest = 0;
  for (int64_t to = 0; to < output_size; ++to) {
    const Span span = span_at(to);
    const double weight = 1 / static_cast<double>(span.divisor);
    windows.push_back({.to = to, .from = span.start, .length = span.stop - span.start, .weight = weight, .to_step = 0});
    longest = std::max(longest, span.stop - span.start);
  }
  if (longest >= output_size) return windows;
  // Many short windows make longer runs across: the first element of each, then the second.
  AxisMap across;
  for (int64_t offset = 0; offset < longest; ++offset) {
    for (const Run& window : windows) {
      if (offset < window.length) add_term(across, window.to, window.from + offset, window.weight);
    }
  }
  return across;
}

void check_averageable(std::string_view op, const Array& x) {
  check<TypeError>(is_inexact(x.dtype), "{}: takes floating or complex input, not {}", op, x.dtype);
}

struct AveragePool {
  static constexpr std::string_view name = "avg_pool";
  static constexpr std::string_view gradient_name = "avg_pool_gradient";
  static constexpr Traits traits{};

  AveragePoolOptions options;

  Attributes attributes() {
    return {{"kernel_size", &options.kernel_size},
            {"stride", &options.stride},
            {"padding", &options.padding},
            {"ceil_mode", &options.ceil_mode},
            {"count_include_pad", &options.count_include_pad}};
  }

  Window window(const Array& x) const {
    const Ints& stride = options.stride.empty() ? options.kernel_size : options.stride;
    return make_window(name, spatial_rank(name, x), options.kernel_size, stride, options.padding, {1});
  }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check_averageable(name, x);
    const Window axes = window(x);
    for (const WindowAxis& axis : axes) {
      check(std::max(axis.before, axis.after) <= axis.kernel / 2,
            "avg_pool: padding {} must be at most half of the kernel size {}", options.padding, options.kernel_size);
    }
    return {dense_like(name, x, x.dtype, windowed_sizes(name, x.sizes, axes, options.ceil_mode))};
  }

  AxisMap map(int axis, const Array& input, const Array& output) const {
    const int64_t size = input.sizes[axis];
    if (axis < 2) return identity_map(size);
    const WindowAxis slide = window(input)[axis - 2];
    return averaging_map(output.sizes[axis], [&](int64_t to) {
      const int64_t start = slide.position(to, 0);
      const int64_t length = std::min(slide.kernel, size + slide.after - start);
      Span span{std::max<int64_t>(start, 0), std::min(start + length, size), length};
      if (!options.count_include_pad) span.divisor = span.stop - span.start;
      return span;
    });
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const {
    return kernels::resample[outputs[0].device](maps_of(*this, inputs[0], outputs[0]), 0);
  }
  Tensors gradient(const Backward& backward) const { return adjoint_of(*this, backward); }
};

struct AdaptiveAveragePool {
  static constexpr std::string_view name = "adaptive_avg_pool";
  static constexpr std::string_view gradient_name = "adaptive_avg_pool_gradient";
  static constexpr Traits traits{};

  Shape output_sizes;

  Attributes attributes() { return {{"output_sizes", &output_sizes}}; }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check_spatial_list(name, x, "output_sizes", output_sizes.size());
    check_averageable(name, x);
    Ints sizes = x.sizes;
    for (int axis = 2; axis < x.rank(); ++axis) {
      sizes[axis] = spatial_entry(output_sizes, axis).hint();
      multiply_sizes(name, sizes[axis], x.sizes[axis]);  // `map` works with this product
    }
    return {dense_like(name, x, x.dtype, std::move(sizes))};
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    if (!std::ranges::all_of(output_sizes, [](const Dim& size) { return size.hint() == 1; })) return {};
    return Tensors{mean(inputs[0], axis_range(2, inputs[0].ndim()), true)};
  }

  static AxisMap map(int axis, const Array& input, const Array& output) {
    const int64_t size = input.sizes[axis];
    const int64_t windows = output.sizes[axis];
    if (size == windows) return identity_map(size);
    return averaging_map(windows, [&](int64_t to) {
      const int64_t start = to * size / windows;
      const int64_t stop = divide_up((to + 1) * size, windows);
      return Span{start, stop, stop - start};
    });
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const {
    return kernels::resample[outputs[0].device](maps_of(*this, inputs[0], outputs[0]), 0);
  }
  Tensors gradient(const Backward& backward) const { return adjoint_of(*this, backward); }
};

BRIM_AT_STARTUP {
  register_ops<AveragePool, Adjoint<AveragePool>, AdaptiveAveragePool, Adjoint<AdaptiveAveragePool>>();
}

}  // namespace
}  // namespace detail

Tensor avg_pool(const Tensor& x, const AveragePoolOptions& options) {
  return detail::call(detail::AveragePool{options}, {x});
}

Tensor adaptive_avg_pool(const Tensor& x, const Shape& output_sizes) {
  return detail::call(detail::AdaptiveAveragePool{output_sizes}, {x});
}

}  // namespace brim
