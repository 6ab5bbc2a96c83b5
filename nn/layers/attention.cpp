#include "brim/nn/layers/attention.h"

#include "brim/nn/init.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/support/layer_support.h"
#include "brim/nn/support/quantized_weight.h"
#include "brim/ops/arrange.h"
#include "brim/ops/autocast.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/neural/attention.h"
#include "brim/ops/random.h"

namespace brim::nn {
namespace {

using detail::size_hints;

constexpr std::array own_weights{"q_proj_weight", "k_proj_weight", "v_proj_weight"};

/// Takes the way that stores the scores only if it must.
Attended run_attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options,
                       bool need_weights) {
  const detail::TracerScope scope(query);
  const detail::AttentionForm form{options.scale.value_or(1), !options.scale, options.is_causal, options.enable_gqa,
                                   options.dropout_p};
  const detail::AttentionInputs inputs{detail::for_product(query), detail::for_product(key), detail::for_product(value),
                                       options.attn_mask,
                                       form.dropout > 0 ? detail::draw_by_rank(query.device()) : Tensor()};
  if (!need_weights) return {detail::attention(inputs, form), {}};
  const auto [output, weights] = detail::attention_and_weights(inputs, form);
  return {output, weights.astype(output.dtype())};
}

Tensor bias_of(std::string_view name, const Tensor& hidden, DType dtype) {
  check<TypeError>(hidden.dtype() == bool_ || is_floating(hidden.dtype()),
                   "MultiheadAttention: {} is {}, and must be bool or floating", name, hidden.dtype());
  return detail::additive_mask(hidden.dtype() == bool_ ? ~hidden : hidden, dtype);
}

/// Both masks as one to add to the scores of `query` and `key`, which are (batch, heads, length, size).
Tensor joint_mask(const AttendOptions& options, const Tensor& query, const Tensor& key, bool is_batched) {
  constexpr std::string_view op = "MultiheadAttention";
  const DType dtype = compute_dtype(query.dtype());
  const Ints& sizes = size_hints(query);
  const int64_t keys = size_hints(key)[2];
  Tensor mask;
  if (const Tensor& given = options.attn_mask; given.defined()) {
    Ints expected{sizes[2], keys};
    if (given.ndim() == 3) expected.insert_at(0, detail::multiply_sizes(op, sizes[0], sizes[1]));
    detail::require_shape(op, "attn_mask", given, expected);
    mask = bias_of("attn_mask", given, dtype);
    if (given.ndim() == 3) mask = reshape(mask, {query.size(0), query.size(1), query.size(2), key.size(2)});
  }
  if (const Tensor& given = options.key_padding_mask; given.defined()) {
    detail::require_shape(op, "key_padding_mask", given, is_batched ? Ints{sizes[0], keys} : Ints{keys});
    const Tensor padding = reshape(bias_of("key_padding_mask", given, dtype), {query.size(0), 1, 1, key.size(2)});
    mask = mask.defined() ? mask + padding : padding;
  }
  return mask;
}

/// By name, since the child may have been replaced.
Tensor project_out(const Module& layer, const Tensor& x) {
  for (const auto& [name, child] : layer.named_children()) {
    if (name == "out_proj") return detail::apply_linear(*child, x);
  }
  fail("MultiheadAttention: it has no out_proj");
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  return run_attention(query, key, value, options, false).output;
}

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options)
    : embed_dim_(embed_dim), num_heads_(num_heads), options_(options) {
  check(embed_dim > 0 && num_heads > 0 && embed_dim % num_heads == 0,
        "MultiheadAttention: embed_dim {} cannot be split into {} heads", embed_dim, num_heads);
  check(options.dropout >= 0 && options.dropout <= 1, "MultiheadAttention: dropout must be between 0 and 1, but is {}",
        options.dropout);
  const Ints sizes{embed_dim, options.kdim.value_or(embed_dim), options.vdim.value_or(embed_dim)};
  if (sizes == Ints(3, embed_dim)) {
    init::xavier_uniform_(add_parameter("in_proj_weight", zeros({3 * embed_dim, embed_dim})));
  } else {
    for (int i = 0; i < 3; ++i) init::xavier_uniform_(add_parameter(own_weights[i], zeros({embed_dim, sizes[i]})));
  }
  if (options.bias) add_parameter("in_proj_bias", zeros({3 * embed_dim}));
  const Linear out = add_module("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}));
  if (options.bias) init::zeros_(out.bias());
}

Tensors MultiheadAttention::project(const Tensor& query, const Tensor& key, const Tensor& value) const {
  const Tensor packed = find_parameter("in_proj_weight");
  const Tensor bias = find_parameter("in_proj_bias");
  if (packed.defined() && query.is_same(key) && key.is_same(value)) return split(linear(query, packed, bias), 3, -1);
  Tensors projected{query, key, value};
  for (int i = 0; i < 3; ++i) {
    const auto third = [&](const Tensor& x) {
      return x.defined() ? slice(x, 0, i * embed_dim_, (i + 1) * embed_dim_) : x;
    };
    projected[i] = linear(projected[i], packed.defined() ? third(packed) : find_parameter(own_weights[i]), third(bias));
  }
  return projected;
}

Attended MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttendOptions& options) const {
  const detail::TracerScope scope(query);
  const bool is_batched = query.ndim() == 3;
  const int batch_axis = options_.batch_first ? 0 : 1;
  const auto fits = [&](const Tensor& x) {
    return x.ndim() == query.ndim() &&
           (is_batched ? detail::sizes_agree(size_hints(x)[batch_axis], size_hints(query)[batch_axis]) : x.ndim() == 2);
  };
  check(fits(key) && fits(value),
        "MultiheadAttention: query, key and value have shapes {}, {} and {}, and must be (length, size), or {} with "
        "one batch size",
        size_hints(query), size_hints(key), size_hints(value),
        options_.batch_first ? "(batch, length, size)" : "(length, batch, size)");

  Tensors heads = project(query, key, value);
  for (Tensor& x : heads) {
    if (!is_batched) x = expand_dims(x, batch_axis);
    x = transpose(reshape(x, {x.size(0), x.size(1), num_heads_, embed_dim_ / num_heads_}),
                  {batch_axis, 2, 1 - batch_axis, 3});
  }
  const AttentionOptions inner{joint_mask(options, heads[0], heads[1], is_batched), training() ? options_.dropout : 0,
                               options.is_causal};
  auto [output, weights] = run_attention(heads[0], heads[1], heads[2], inner, options.need_weights);
  output = reshape(transpose(output, options_.batch_first ? Ints{0, 2, 1, 3} : Ints{2, 0, 1, 3}), query.shape());
  if (options.need_weights && options.average_attn_weights) weights = weights.mean(1);
  if (options.need_weights && !is_batched) weights = squeeze(weights, 0);
  return {project_out(*this, output), weights};
}

Tensors MultiheadAttention::forward_many(const Tensors& inputs) const {
  check(inputs.size() == 1 || inputs.size() == 3, "MultiheadAttention: takes 1 or 3 inputs, and was given {}",
        inputs.size());
  return {attend(inputs.front(), inputs[inputs.size() / 2], inputs.back(), {.need_weights = false}).output};
}

std::string MultiheadAttention::extra_repr() const { return detail::arguments_text(embed_dim_, num_heads_, options_); }

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functional, "scaled_dot_product_attention", "query, key, value", scaled_dot_product_attention,
          "softmax(query @ key.T * scale + attn_mask) @ value. A bool mask is true where a query may look.");
  publish_layer<MultiheadAttention, int64_t, int64_t, MultiheadAttentionOptions>(
      "MultiheadAttention", "embed_dim, num_heads, bias, *",
      "Projects queries, keys and values into heads, attends in each, and projects the joined results.")
      .base = "AttentionLayer";
}

}  // namespace brim::nn
