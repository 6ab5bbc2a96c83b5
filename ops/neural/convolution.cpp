#include "brim/ops/convolution.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/autocast.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

using Problem = ConvolutionProblem;

template <class Sizes>
Sizes spatial_part(const Sizes& sizes) {
  return Sizes(sizes.begin() + 2, sizes.end());
}

void check_bias(std::string_view op, const Array& bias, DType dtype, int64_t channels) {
  check<TypeError>(bias.dtype == dtype, "{}: the bias is {}, and must be {} like the input", op, bias.dtype, dtype);
  check(sizes_agree(bias.sizes, {channels}), "{}: the bias has shape {}, and must have {}: one for each output channel",
        op, bias.sizes, Ints{channels});
}

/// What the three operators share. The gradients of each are the other two.
struct Geometry {
  Ints stride{1};
  Ints padding{0};
  Ints dilation{1};
  int64_t groups = 1;

  Attributes attributes() {
    return {{"stride", &stride}, {"padding", &padding}, {"dilation", &dilation}, {"groups", &groups}};
  }

  /// `second` is what a message calls input 1.
  void check_operands(std::string_view op, Arrays inputs, std::string_view second) const {
    const Array& x = inputs[0];
    spatial_rank(op, x);
    check<TypeError>(is_floating(x.dtype), "{}: the input is {}, and must be floating", op, x.dtype);
    check<TypeError>(inputs[1].dtype == x.dtype, "{}: the input is {} and the {} is {}; convert one with `astype`", op,
                     x.dtype, second, inputs[1].dtype);
    check(inputs[1].rank() == x.rank(), "{}: the input {} and the {} {} must have the same number of axes", op, x.sizes,
          second, inputs[1].sizes);
    check(groups >= 1, "{}: groups {} must be at least 1", op, groups);
  }
  int64_t per_group(std::string_view op, int64_t channels) const {
    if (channels == any_size) return any_size;
    check(channels % groups == 0, "{}: {} channels must divide evenly into {} groups", op, channels, groups);
    return channels / groups;
  }
  Window window(std::string_view op, const Ints& kernel) const {
    return make_window(op, static_cast<int>(kernel.size()), kernel, stride, padding, dilation);
  }
  Problem problem_of(std::string_view op, Problem::Part unknown, const Array& weight) const {
    return {unknown, window(op, spatial_part(weight.sizes)), groups};
  }
  Kernel kernel_for(std::string_view op, Problem::Part unknown, Arrays inputs, const Array& result) const {
    const Problem problem = problem_of(op, unknown, unknown == Problem::weight ? result : inputs[1]);
    return kernels::convolution[result.device](op, problem, inputs, result);
  }
  Capabilities capabilities_for(std::string_view op, Problem::Part unknown, const Array& weight) const {
    return {.convolution = problem_of(op, unknown, weight), .prefers_channels_last = true};
  }

  Tensor output_of(const Tensor& image, const Tensor& weight) const;
  Tensor image_of(const Tensor& output, const Tensor& weight, const Shape& image_shape) const;
  Tensor weight_of(const Tensor& image, const Tensor& output, const Shape& weight_shape) const;
};

struct Convolution : Geometry {
  static constexpr std::string_view name = "convolution";
  static constexpr Traits traits{.min_inputs = 2, .max_inputs = 3, .keeps = Keeps::other_factor};

  Outputs infer(Arrays inputs) const {
    check_operands(name, inputs, "weight");
    const Array& x = inputs[0];
    const Ints& weight = inputs[1].sizes;
    per_group(name, weight[0]);
    const int64_t channels = multiply_sizes(name, weight[1], groups);
    check(sizes_agree(x.sizes[1], channels), "{}: the input {} has {} channels, and weight {} with groups {} takes {}",
          name, x.sizes, x.sizes[1], weight, groups, channels);
    if (inputs.size() == 3) check_bias(name, inputs[2], x.dtype, weight[0]);
    Ints sizes = windowed_sizes(name, x.sizes, window(name, spatial_part(weight)));
    sizes[1] = weight[0];
    return {dense_array(name, x.dtype, x.device, std::move(sizes), channels_last_order(x.rank()))};
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const { return kernel_for(name, Problem::output, inputs, outputs[0]); }
  Capabilities capabilities(Arrays inputs) const { return capabilities_for(name, Problem::output, inputs[1]); }

  Tensors gradient(const Backward& backward) const {
    const Tensor& grad = backward.grad();
    Tensors grads(backward.input_count());
    if (backward.needs(0)) grads[0] = image_of(grad, backward.input(1), backward.shape(0));
    if (backward.needs(1)) grads[1] = weight_of(backward.input(0), grad, backward.shape(1));
    if (backward.needs(2)) {
      Ints axes = axis_range(0, grad.ndim());
      axes.erase_at(1);
      grads[2] = sum(grad, axes);
    }
    return grads;
  }
};

struct ConvTranspose : Geometry {
  static constexpr std::string_view name = "conv_transpose";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::other_factor};

  Shape output_padding{0};

  Attributes attributes() {
    Attributes all = Geometry::attributes();
    all.push_back({"output_padding", &output_padding});
    return all;
  }

  Outputs infer(Arrays inputs) const {
    check_operands(name, inputs, "weight");
    const Array& x = inputs[0];
    const Ints& weight = inputs[1].sizes;
    per_group(name, weight[0]);
    check(sizes_agree(x.sizes[1], weight[0]), "{}: the input {} has {} channels, and weight {} takes {}", name, x.sizes,
          x.sizes[1], weight, weight[0]);
    const Window axes = window(name, spatial_part(weight));
    const Ints extra = per_axis(name, "output_padding", output_padding.hints(), x.rank() - 2, 0);
    Ints sizes{x.sizes[0], multiply_sizes(name, weight[1], groups)};
    for (size_t i = 0; i < axes.size(); ++i) {
      const WindowAxis& axis = axes[i];
      check(x.sizes[2 + i] != 0, "{}: the input has shape {}, and its spatial sizes must be at least 1", name, x.sizes);
      check(extra[i] < axis.stride, "{}: output_padding {} must be less than stride {}", name, output_padding, stride);
      const int64_t last_start = multiply_sizes(name, add_sizes(name, x.sizes[2 + i], -1), axis.stride);
      const int64_t padded = add_sizes(name, add_sizes(name, last_start, axis.span(name)), extra[i]);
      const int64_t size = add_sizes(name, padded, -add_sizes(name, axis.before, axis.after));
      check(size >= 1 || size == any_size, "{}: padding {} must leave something of an output of size {}", name, padding,
            padded);
      sizes.push_back(size);
    }
    return {dense_array(name, x.dtype, x.device, std::move(sizes), channels_last_order(x.rank()))};
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const { return kernel_for(name, Problem::image, inputs, outputs[0]); }
  Capabilities capabilities(Arrays inputs) const { return capabilities_for(name, Problem::image, inputs[1]); }

  Tensors gradient(const Backward& backward) const {
    Tensors grads(2);
    if (backward.needs(0)) grads[0] = output_of(backward.grad(), backward.input(1));
    if (backward.needs(1)) grads[1] = weight_of(backward.grad(), backward.input(0), backward.shape(1));
    return grads;
  }
};

/// From the input of a convolution and the gradient of its output.
struct ConvWeightGradient : Geometry {
  static constexpr std::string_view name = "conv_weight_gradient";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::other_factor};

  Shape kernel_size{1};

  Attributes attributes() {
    Attributes all = Geometry::attributes();
    all.push_back({"kernel_size", &kernel_size});
    return all;
  }

  Outputs infer(Arrays inputs) const {
    check_operands(name, inputs, "gradient");
    const Array& x = inputs[0];
    const Ints& grad = inputs[1].sizes;
    per_group(name, grad[1]);
    const Ints kernel = per_axis(name, "kernel size", kernel_size.hints(), x.rank() - 2, 1);
    Ints expected = windowed_sizes(name, x.sizes, window(name, kernel));
    expected[1] = grad[1];
    check(sizes_agree(grad, expected), "{}: the gradient has shape {}, and must have the convolution's, {}", name, grad,
          expected);
    Ints sizes{grad[1], per_group(name, x.sizes[1])};
    sizes.append(kernel.begin(), kernel.end());
    return {dense_array(name, x.dtype, x.device, std::move(sizes))};
  }

  Kernel prepare(Arrays inputs, Arrays outputs) const { return kernel_for(name, Problem::weight, inputs, outputs[0]); }
  Capabilities capabilities(Arrays inputs) const { return capabilities_for(name, Problem::weight, infer(inputs)[0]); }

  Tensors gradient(const Backward& backward) const {
    Tensors grads(2);
    if (backward.needs(0)) grads[0] = image_of(backward.input(1), backward.grad(), backward.shape(0));
    if (backward.needs(1)) grads[1] = output_of(backward.input(0), backward.grad());
    return grads;
  }
};

BRIM_AT_STARTUP { register_ops<Convolution, ConvTranspose, ConvWeightGradient>(); }

Tensor Geometry::output_of(const Tensor& image, const Tensor& weight) const {
  return call(Convolution{*this}, {image, weight});
}

Tensor Geometry::image_of(const Tensor& output, const Tensor& weight, const Shape& image_shape) const {
  const Window axes = window(ConvTranspose::name, spatial_part(array_of(weight).sizes));
  // The end of the image that no window reached.
  Shape unreached;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const WindowAxis& axis = axes[i];
    if (axis.stride == 1) {
      unreached.push_back(0);
    } else {
      const Dim span = (weight.size(2 + i) - 1) * axis.dilation + 1;
      unreached.push_back((image_shape[2 + i] + (axis.before + axis.after) - span) % axis.stride);
    }
  }
  return call(ConvTranspose{*this, unreached}, {output, weight});
}

Tensor Geometry::weight_of(const Tensor& image, const Tensor& output, const Shape& weight_shape) const {
  return call(ConvWeightGradient{*this, spatial_part(weight_shape)}, {image, output});
}

Geometry geometry_of(const ConvOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

/// PyTorch allows output padding up to the dilation. Each whole stride of it is one more input position, of zeros.
Tensor spread_out(Tensor x, const Tensor& weight, const ConvOptions& options) {
  constexpr std::string_view op = ConvTranspose::name;
  const int axes = spatial_rank(op, array_of(x));
  const Window window = geometry_of(options).window(op, Ints(axes, 1));
  Ints extra = per_axis(op, "output_padding", options.output_padding, axes, 0);
  for (int i = 0; i < axes; ++i) {
    const int64_t stride = window[i].stride;
    check(extra[i] >= 0 && extra[i] < std::max(stride, window[i].dilation),
          "{}: output_padding {} must be less than either stride {} or dilation {}", op, options.output_padding,
          options.stride, options.dilation);
    if (extra[i] < stride) continue;
    Shape shape = x.shape();
    shape[2 + i] = extra[i] / stride;
    x = concatenate({x, broadcast_zeros(shape, x.dtype(), x.device())}, 2 + i);
    extra[i] %= stride;
  }
  return call(ConvTranspose{geometry_of(options), extra}, {x, weight});
}

}  // namespace
}  // namespace detail

Tensor convolution(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const Ints& extra = options.output_padding;
  check(std::count(extra.begin(), extra.end(), 0) == std::ssize(extra),
        "convolution: output_padding {} is for conv_transpose only, and must be 0", extra);
  const detail::TracerScope scope(x);
  Tensors operands{detail::for_product(x), detail::for_product(weight)};
  if (bias.defined()) operands.push_back(detail::for_product(bias));
  return detail::call_all(detail::Convolution{detail::geometry_of(options)}, operands)[0];
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  const detail::TracerScope scope(x);
  Tensor y = detail::spread_out(detail::for_product(x), detail::for_product(weight), options);
  if (!bias.defined()) return y;
  const Tensor shift = detail::for_product(bias);
  detail::check_bias(detail::ConvTranspose::name, detail::array_of(shift), y.dtype(), detail::array_of(y).sizes[1]);
  Shape per_channel(y.ndim() - 1, 1);
  per_channel[0] = bias.size(0);
  return y + reshape(shift, per_channel);
}

}  // namespace brim
