#include "brim/nn/layers/linear.h"

#include "brim/nn/support/layer_support.h"
#include "brim/nn/support/quantized_weight.h"
#include "brim/ops/autocast.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/matmul.h"

namespace brim::detail {

Tensor apply_linear(const nn::Module& layer, const Tensor& x) {
  const Parameter bias = layer.find_parameter("bias");
  if (const Parameter weight = layer.find_parameter("weight"); weight.defined()) return nn::linear(x, weight, bias);
  const TracerScope scope(x);
  const QuantizedMatrix matrix = quantized_weight(layer);
  require_size("linear", x, x.ndim() - 1, size_hints(matrix.columns)[1], "features on the last axis");
  const Tensor input = for_product(x);
  // Under autocast, the product is still summed from the weight's own scales.
  const bool is_cast = autocast_dtype() && for_product(matrix.rows).dtype() == input.dtype();
  const Tensor rows = flatten(expand_dims(is_cast ? x.astype(matrix.rows.dtype()) : x, 0), 0, -2);
  Shape shape = x.shape();
  shape.back() = matrix.rows.size(1);
  const Tensor product = reshape(quantized_matmul(rows, matrix), shape);
  return (bias.defined() ? product + bias : product).astype(input.dtype());
}

}  // namespace brim::detail

namespace brim::nn {

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const detail::TracerScope scope(x);
  const Ints& features = detail::size_hints(weight);
  check(features.size() == 2, "linear: the weight must be (out_features, in_features), but has shape {}", features);
  detail::require_size("linear", x, x.ndim() - 1, features[1], "features on the last axis");
  detail::require_shape("linear", "the bias", bias, {features[0]});
  const Tensor input = detail::for_product(x);
  const Tensor matrix = detail::for_product(weight);
  check<TypeError>(input.dtype() == matrix.dtype(), "linear: the input is {}, but the weight is {}", x.dtype(),
                   weight.dtype());
  const Tensor product = matmul(input, transpose(matrix));
  return bias.defined() ? product + detail::for_product(bias) : product;
}

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options) {
  check(in_features >= 0 && out_features >= 0, "Linear: the numbers of features must be at least 0, but are {} and {}",
        in_features, out_features);
  detail::add_weight_and_bias(*this, {out_features, in_features},
                              options.bias ? std::optional(out_features) : std::nullopt);
}

Tensor Linear::forward(const Tensor& x) const { return detail::apply_linear(*this, x); }

std::string Linear::extra_repr() const {
  const Ints features = detail::weight_sizes(*this);
  return detail::arguments_text(features[1], features[0], LinearOptions{bias().defined()});
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functional, "linear", "input, weight, bias=None", linear, "input @ weight.T + bias");
  publish_layer<Linear, int64_t, int64_t, LinearOptions>("Linear", "in_features, out_features",
                                                         "input @ weight.T + bias");
}

}  // namespace brim::nn
