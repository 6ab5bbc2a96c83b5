// brim.nn.functional, under PyTorch's names, arguments and defaults.

#include "bindings.h"
#include "brim/nn/layers/activation.h"
#include "brim/nn/layers/attention.h"
#include "brim/nn/layers/batch_norm.h"
#include "brim/nn/layers/dropout.h"
#include "brim/nn/layers/embedding.h"
#include "brim/nn/layers/layer_norm.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/layers/pooling.h"
#include "brim/nn/loss.h"
#include "options.h"

namespace brim::python {
namespace {

using In = const Tensor&;
using OptionalInts = const std::optional<Ints>&;

nn::Reduction parse_reduction(const std::string& name) {
  return parse_choice<nn::Reduction>("reduction", name, {"none", "mean", "sum"});
}

// `inplace` is accepted so that PyTorch's models run as written. No operator changes its input.
void bind_activations(nb::module_& f) {
  const auto inplace = "inplace"_a = false;
  f.def("relu", [](In x, bool) { return relu(x); }, "input"_a, inplace, "max(input, 0)");
  f.def(
      "leaky_relu", [](In x, double slope, bool) { return nn::leaky_relu(x, slope); }, "input"_a,
      "negative_slope"_a = 0.01, inplace, "The input, times `negative_slope` where it is negative.");
  f.def(
      "elu", [](In x, double alpha, bool) { return nn::elu(x, alpha); }, "input"_a, "alpha"_a = 1.0, inplace,
      "The input, or alpha * (exp(input) - 1) where it is negative.");
  f.def(
      "softplus", [](In x, double beta, double threshold) { return nn::softplus(x, {beta, threshold}); }, "input"_a,
      "beta"_a = 1.0, "threshold"_a = 20.0, "log(1 + exp(beta * input)) / beta, or the input above `threshold`.");
  f.def(
      "gelu", [](In x, const std::string& form) { return nn::gelu(x, parse_approximation(form)); }, "input"_a,
      "approximate"_a = "none", "The input times the normal distribution function, exact or in the \"tanh\" form.");
  f.def("silu", [](In x, bool) { return nn::silu(x); }, "input"_a, inplace, "input * sigmoid(input)");
  f.def("tanh", static_cast<Tensor (*)(In)>(tanh), "input"_a, "The hyperbolic tangent.");
  f.def("sigmoid", sigmoid, "input"_a, "1 / (1 + exp(-input))");
  f.def("softmax", softmax, "input"_a, "dim"_a, "exp(input), scaled to sum to 1 along `dim`.");
  f.def("log_softmax", log_softmax, "input"_a, "dim"_a, "The logarithm of `softmax`, computed more accurately.");
  f.def(
      "dropout", [](In x, double p, bool training, bool) { return nn::dropout(x, p, training); }, "input"_a,
      "p"_a = 0.5, "training"_a = true, inplace,
      "Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).");
}

void bind_spatial(nb::module_& f, int rank) {
  const auto name = [&](std::string_view stem) { return text("{}{}d", stem, rank); };
  const auto for_rank = [&](auto... functions) { return std::array{functions...}.at(rank - 1); };
  f.def(
      name("conv").c_str(),
      [conv = for_rank(nn::conv1d, nn::conv2d, nn::conv3d)](
          In x, In weight, In bias, const Ints& stride, const nn::ConvPadding& padding, const Ints& dilation,
          int64_t groups) { return conv(x, weight, bias, {stride, padding, dilation, groups}); },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1,
      "A convolution. `weight` is (out_channels, in_channels / groups, kernel...). `padding` may be \"same\".");
  f.def(
      name("conv_transpose").c_str(),
      [conv = for_rank(nn::conv_transpose1d, nn::conv_transpose2d, nn::conv_transpose3d)](
          In x, In weight, In bias, const Ints& stride, const Ints& padding, const Ints& output_padding, int64_t groups,
          const Ints& dilation) { return conv(x, weight, bias, {stride, padding, output_padding, groups, dilation}); },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1,
      "A transposed convolution. `weight` is (in_channels, out_channels / groups, kernel...).");
  f.def(
      name("max_pool").c_str(),
      [pool = for_rank(nn::max_pool1d, nn::max_pool2d, nn::max_pool3d)](
          In x, const Ints& kernel, OptionalInts stride, const Ints& padding, const Ints& dilation, bool ceil_mode) {
        return pool(x, kernel, {stride.value_or(Ints()), padding, dilation, ceil_mode});
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false,
      "The largest element of each window. The stride is by default the kernel size.");
  f.def(
      name("avg_pool").c_str(),
      [pool = for_rank(nn::avg_pool1d, nn::avg_pool2d, nn::avg_pool3d)](
          In x, const Ints& kernel, OptionalInts stride, const Ints& padding, bool ceil_mode, bool count_include_pad) {
        return pool(x, kernel, {stride.value_or(Ints()), padding, ceil_mode, count_include_pad});
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "The mean of each window. The stride is by default the kernel size.");
  f.def(
      name("adaptive_avg_pool").c_str(),
      [pool = for_rank(nn::adaptive_avg_pool1d, nn::adaptive_avg_pool2d, nn::adaptive_avg_pool3d)](
          In x, const Shape& size) { return pool(x, size); },
      "input"_a, "output_size"_a, "The mean of windows that are as even as `output_size` allows.");
}

Tensor interpolate(In x, const std::optional<Shape>& size, nb::handle scale_factor, const std::string& mode,
                   std::optional<bool> align_corners, bool antialias) {
  nn::InterpolateOptions options = interpolate_options(size, scale_factor, mode, align_corners);
  options.antialias = antialias;
  return nn::interpolate(x, options);
}

Tensor attention(In query, In key, In value, In mask, double dropout_p, bool is_causal, std::optional<double> scale,
                 bool enable_gqa) {
  return nn::scaled_dot_product_attention(query, key, value, {mask, dropout_p, is_causal, scale, enable_gqa});
}

void bind_normalisation(nb::module_& f) {
  const auto weight = "weight"_a = nb::none();
  const auto bias = "bias"_a = nb::none();
  const auto eps = "eps"_a = 1e-5;
  f.def(
      "batch_norm",
      [](In x, In mean, In var, In w, In b, bool training, double momentum, double epsilon) {
        return nn::batch_norm(x, mean, var, w, b, {training, momentum, epsilon});
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), weight, bias, "training"_a = false,
      "momentum"_a = 0.1, eps, "Normalises each channel. In training the running statistics must be Buffers or None.");
  f.def(
      "instance_norm",
      [](In x, In mean, In var, In w, In b, bool use_input_stats, double momentum, double epsilon) {
        return nn::instance_norm(x, mean, var, w, b, {use_input_stats, momentum, epsilon});
      },
      "input"_a, "running_mean"_a = nb::none(), "running_var"_a = nb::none(), weight, bias, "use_input_stats"_a = true,
      "momentum"_a = 0.1, eps, "Normalises each channel of each sample.");
  f.def(
      "layer_norm", [](In x, const Ints& shape, In w, In b, double e) { return nn::layer_norm(x, shape, w, b, e); },
      "input"_a, "normalized_shape"_a, weight, bias, eps, "Normalises over the last axes.");
  f.def(
      "rms_norm", [](In x, const Ints& shape, In w, std::optional<double> e) { return nn::rms_norm(x, shape, w, e); },
      "input"_a, "normalized_shape"_a, weight, "eps"_a = nb::none(),
      "Divides by the root mean square over the last axes.");
  f.def("group_norm", nn::group_norm, "input"_a, "num_groups"_a, weight, bias, eps,
        "Normalises each group of channels of each sample.");
}

void bind_losses(nb::module_& f) {
  const auto reduction = "reduction"_a = "mean";
  f.def(
      "cross_entropy",
      [](In x, In target, In weight, int64_t ignored, const std::string& reduce, double smoothing) {
        return nn::cross_entropy(x, target, {weight, ignored, parse_reduction(reduce), smoothing});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100, reduction,
      "label_smoothing"_a = 0.0, "`nll_loss` of the log-softmax. A floating target holds probabilities.");
  f.def(
      "nll_loss",
      [](In x, In target, In weight, int64_t ignored, const std::string& reduce) {
        return nn::nll_loss(x, target, {weight, ignored, parse_reduction(reduce)});
      },
      "input"_a, "target"_a, "weight"_a = nb::none(), nb::kw_only(), "ignore_index"_a = -100, reduction,
      "The negated log-probabilities of the target's labels.");
  const auto regression = [&](const char* name, decltype(&nn::mse_loss) loss, const char* doc) {
    f.def(
        name, [loss](In x, In target, const std::string& reduce) { return loss(x, target, {parse_reduction(reduce)}); },
        "input"_a, "target"_a, nb::kw_only(), reduction, doc);
  };
  regression("mse_loss", nn::mse_loss, "The squared differences. One shape must broadcast to the other.");
  regression("l1_loss", nn::l1_loss, "The absolute differences. One shape must broadcast to the other.");
}

}  // namespace

void bind_functional(Scopes& scopes) {
  nb::module_& f = scopes.functional;
  f.def("linear", nn::linear, "input"_a, "weight"_a, "bias"_a = nb::none(), "input @ weight.T + bias");
  f.def(
      "embedding",
      [](In indices, In weight, std::optional<int64_t> row) { return nn::embedding(indices, weight, {row}); },
      "input"_a, "weight"_a, "padding_idx"_a = nb::none(),
      "The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.");
  f.def("interpolate", interpolate, "input"_a, "size"_a = nb::none(), "scale_factor"_a = nb::none(),
        "mode"_a = "nearest", "align_corners"_a = nb::none(), nb::kw_only(), "antialias"_a = false,
        "Resizes the spatial axes, in mode nearest, linear, bilinear, trilinear or bicubic.");
  f.def("scaled_dot_product_attention", attention, "query"_a, "key"_a, "value"_a, "attn_mask"_a = nb::none(),
        "dropout_p"_a = 0.0, "is_causal"_a = false, "scale"_a = nb::none(), "enable_gqa"_a = false,
        "softmax(query @ key.T * scale + attn_mask) @ value. A bool mask is true where a query may look.");
  bind_activations(f);
  for (const int rank : {1, 2, 3}) bind_spatial(f, rank);
  bind_normalisation(f);
  bind_losses(f);
}

}  // namespace brim::python
