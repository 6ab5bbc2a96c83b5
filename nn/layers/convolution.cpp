#include "brim/nn/layers/convolution.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/convolution.h"

namespace brim::nn {
namespace {

using detail::expand_sizes;
using detail::with_rank;

/// The operator's options, with a (before, after) pair of padding for each axis.
ConvOptions resolve(std::string_view op, int rank, const Tensor& weight, const ConvFunctionOptions& options) {
  ConvOptions resolved{.stride = expand_sizes(op, "stride", options.stride, rank, 1),
                       .padding = {},
                       .dilation = expand_sizes(op, "dilation", options.dilation, rank, 1),
                       .groups = options.groups};
  const Ints widths = expand_sizes(op, "padding", options.padding.widths(), rank, 0);
  for (int axis = 0; axis < rank; ++axis) {
    int64_t total = detail::multiply_sizes(op, widths[axis], 2);
    if (options.padding.is_same()) {
      check(resolved.stride[axis] == 1, "{}: padding \"same\" needs stride 1, but it is {}", op, resolved.stride);
      total = detail::multiply_sizes(op, resolved.dilation[axis], weight.size(axis + 2) - 1);
    }
    resolved.padding.push_back(total / 2);
    resolved.padding.push_back(total - total / 2);
  }
  return resolved;
}

ConvOptions resolve(std::string_view op, int rank, const ConvTransposeFunctionOptions& options) {
  return {.stride = expand_sizes(op, "stride", options.stride, rank, 1),
          .padding = expand_sizes(op, "padding", options.padding, rank, 0),
          .dilation = expand_sizes(op, "dilation", options.dilation, rank, 1),
          .groups = options.groups,
          .output_padding = expand_sizes(op, "output_padding", options.output_padding, rank, 0)};
}

void require_weight_rank(std::string_view op, const Tensor& weight, int rank) {
  check(weight.ndim() == rank + 2, "{}: the weight needs {} axes, but has shape {}", op, rank + 2,
        detail::size_hints(weight));
}

Tensor convolve(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvFunctionOptions& options,
                PadMode padding_mode = PadMode::constant) {
  const std::string op = with_rank("conv", rank);
  require_weight_rank(op, weight, rank);
  return detail::on_batch(op, x, rank, [&](const Tensor& batch) {
    ConvOptions resolved = resolve(op, rank, weight, options);
    if (padding_mode == PadMode::constant) return convolution(batch, weight, bias, resolved);
    Shape last_axis_first;
    for (size_t end = resolved.padding.size(); end > 0; end -= 2) {
      last_axis_first.append(resolved.padding.begin() + end - 2, resolved.padding.begin() + end);
    }
    resolved.padding = {0};
    return convolution(nn::pad(batch, last_axis_first, {.mode = padding_mode}), weight, bias, resolved);
  });
}

Tensor convolve_transposed(int rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const ConvTransposeFunctionOptions& options) {
  const std::string op = with_rank("conv_transpose", rank);
  require_weight_rank(op, weight, rank);
  return detail::on_batch(op, x, rank, [&](const Tensor& batch) {
    return conv_transpose(batch, weight, bias, resolve(op, rank, options));
  });
}

/// (channels, grouped_channels / groups, kernel...)
Ints weight_shape(std::string_view layer, int rank, int64_t channels, int64_t grouped_channels, int64_t groups,
                  const Ints& kernel_size) {
  check(groups > 0, "{}: groups must be at least 1, but is {}", layer, groups);
  for (const int64_t count : {channels, grouped_channels}) {
    check(count > 0 && count % groups == 0, "{}: {} channels is not a positive multiple of groups, which is {}", layer,
          count, groups);
  }
  Ints shape = expand_sizes(layer, "kernel_size", kernel_size, rank, 1);
  shape.insert_at(0, grouped_channels / groups);
  shape.insert_at(0, channels);
  return shape;
}

std::string kernel_text(const Ints& weight_shape) {
  return text("kernel_size={}", Ints(weight_shape.begin() + 2, weight_shape.end()));
}

ConvFunctionOptions geometry(const ConvLayerOptions& options) {
  return {options.stride, options.padding, options.dilation, options.groups};
}

ConvTransposeFunctionOptions geometry(const ConvTransposeLayerOptions& options) {
  return {options.stride, options.padding, options.output_padding, options.groups, options.dilation};
}

}  // namespace

bool ConvPadding::parse_is_same(std::string_view name) {
  check(name == "same" || name == "valid", R"(convolution: padding by name is "same" or "valid", not "{}")", name);
  return name == "same";
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvFunctionOptions& options) {
  return convolve(1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvFunctionOptions& options) {
  return convolve(2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvFunctionOptions& options) {
  return convolve(3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFunctionOptions& options) {
  return convolve_transposed(1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFunctionOptions& options) {
  return convolve_transposed(2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFunctionOptions& options) {
  return convolve_transposed(3, x, weight, bias, options);
}

template <int Rank>
ConvNd<Rank>::ConvNd(int64_t in_channels, int64_t out_channels, const Sizes& kernel_size,
                     const ConvLayerOptions& options)
    : options_(options) {
  const std::string name = ConvNd::type_name();
  detail::check_nn_pad_mode(name, options.padding_mode);
  detail::add_weight_and_bias(*this, weight_shape(name, Rank, out_channels, in_channels, options.groups, kernel_size),
                              options.bias ? std::optional(out_channels) : std::nullopt);
  resolve(name, Rank, weight(), geometry(options));  // refuses bad options now, and not at the first call
}

template <int Rank>
Tensor ConvNd<Rank>::forward(const Tensor& x) const {
  return convolve(Rank, x, weight(), bias(), geometry(options_), options_.padding_mode);
}

template <int Rank>
std::string ConvNd<Rank>::extra_repr() const {
  const Ints shape = weight().sizes();
  return detail::arguments_text(shape[1] * options_.groups, shape[0], kernel_text(shape), options_);
}

template <int Rank>
ConvTransposeNd<Rank>::ConvTransposeNd(int64_t in_channels, int64_t out_channels, const Sizes& kernel_size,
                                       const ConvTransposeLayerOptions& options)
    : options_(options) {
  const std::string name = ConvTransposeNd::type_name();
  check(options.padding_mode == PadMode::constant, "{}: padding_mode must be zeros", name);
  resolve(name, Rank, geometry(options));
  detail::add_weight_and_bias(*this, weight_shape(name, Rank, in_channels, out_channels, options.groups, kernel_size),
                              options.bias ? std::optional(out_channels) : std::nullopt);
}

template <int Rank>
Tensor ConvTransposeNd<Rank>::forward(const Tensor& x) const {
  return convolve_transposed(Rank, x, weight(), bias(), geometry(options_));
}

template <int Rank>
std::string ConvTransposeNd<Rank>::extra_repr() const {
  const Ints shape = weight().sizes();
  return detail::arguments_text(shape[0], shape[1] * options_.groups, kernel_text(shape), options_);
}

template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;
template class ConvTransposeNd<1>;
template class ConvTransposeNd<2>;
template class ConvTransposeNd<3>;

BRIM_AT_STARTUP {
  using namespace detail;
  using enum PadMode;
  publish_spellings("padding_mode",
                    {{"zeros", constant}, {"reflect", reflect}, {"replicate", edge}, {"circular", wrap}});
  publish_ranks("conv", "input, weight, bias=None", std::array{conv1d, conv2d, conv3d},
                "A convolution. `weight` is (out_channels, in_channels / groups, kernel...). `padding` may be 'same'.");
  publish_ranks("conv_transpose", "input, weight, bias=None",
                std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d},
                "A transposed convolution. `weight` is (in_channels, out_channels / groups, kernel...).");
  constexpr auto sizes = "in_channels, out_channels, kernel_size";
  publish_ranks<ConvNd, int64_t, int64_t, Sizes, ConvLayerOptions>(
      "Conv", sizes, "A convolution of (batch, channels, {}). `padding` may be 'same' or 'valid'.", 1);
  publish_ranks<ConvTransposeNd, int64_t, int64_t, Sizes, ConvTransposeLayerOptions>(
      "ConvTranspose", sizes, "A transposed convolution of (batch, channels, {}).", 1);
}

}  // namespace brim::nn
