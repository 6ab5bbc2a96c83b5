// Attention of both sorts, and rotary positions.

#include "brim/nn/layers/attention.h"
#include "brim/graph/control.h"
#include "brim/onnx/operators/support.h"
#include "brim/ops/matmul.h"
#include "brim/ops/softmax.h"

namespace brim::detail::onnx {
namespace {

/// True where a query may look at a key, as far as their positions decide that. Undefined for everywhere.
Tensor visible_keys(const Call& c, const Dim& queries, const Dim& keys) {
  const Tensor lengths = c.has(6) ? reshape(c[6], {-1, 1, 1, 1}) : Tensor();
  const Tensor key = arange(keys, int64, c.device());
  const Tensor query = expand_dims(arange(queries, int64, c.device()), 1);
  const Tensor behind = (c.has(4) ? query + c[4].size(2) : c.has(6) ? query + (lengths - queries) : query) - key;
  Tensor visible = c.has(6) ? key < lengths : Tensor();
  const auto require = [&](const Tensor& also) { visible = visible.defined() ? visible & also : also; };
  if (c.flag("is_causal")) require(behind >= 0);
  if (const int64_t reach = c.integer("left_window_size", -1); reach >= 0) require(behind <= reach);
  if (const int64_t reach = c.integer("right_window_size", -1); reach >= 0) require(behind >= -reach);
  return visible;
}

/// Of bools, or to be added to the scores. Undefined for none.
Tensor attention_mask(const Call& c, const Dim& keys, const Tensor& visible) {
  if (!c.has(3)) return visible;
  const bool is_bool = c[3].dtype() == bool_;
  const Scalar hidden = is_bool ? Scalar(false) : Scalar(-HUGE_VAL);
  const Tensor given = pad(is_bool ? c[3] : c[3].astype(c[0].dtype()),
                           PadWidths::by_axis({{-1, {0, keys - c[3].size(-1)}}}), {.constant_values = hidden});
  return visible.defined() ? where(visible, given, hidden) : given;
}

/// With all the scores stored. Gives the result and what the fourth output asks for.
Tensors attend_step_by_step(const Call& c, const Tensor& query, const Tensor& key, const Tensor& value,
                            const Tensor& mask) {
  const auto per_query_head = [&](const Tensor& x) { return repeat(x, query.size(1) / x.size(1), 1); };
  const Tensor root_scale =
      sqrt(c.has("scale") ? real_number(c.number("scale")) : rsqrt(real_number(query.size(3)))).astype(query.dtype());
  Tensors stages{matmul(query * root_scale, swapaxes(per_query_head(key) * root_scale, 2, 3))};
  const double cap = c.number("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  stages.push_back(!mask.defined()         ? stages[1]
                   : mask.dtype() == bool_ ? where(mask, stages[1], -HUGE_VAL)
                                           : stages[1] + mask);
  const Tensor is_blind = all(stages[2] == -HUGE_VAL, -1, true);
  const Tensor scores = where(is_blind, 0, stages[2]).astype(c.dtype("softmax_precision", query.dtype()));
  stages.push_back(where(is_blind, 0, softmax(scores)).astype(query.dtype()));
  const int64_t shown = c.integer("qk_matmul_output_mode", 0);
  check(shown >= 0 && shown < 4, "qk_matmul_output_mode {} is not from 0 to 3", shown);
  return {matmul(stages[3], per_query_head(value).astype(query.dtype())), stages[shown]};
}

Tensors attention(const Call& c) {
  const bool is_packed = c[0].ndim() == 3;
  const auto heads_of = [&](size_t i, const char* count) {
    require_rank(c[i], is_packed ? 3 : 4, is_packed ? 3 : 4);
    const Tensor own = is_packed ? by_heads(c[i], c.integer(count)) : c[i];
    return i > 0 && c.has(3 + i) ? concatenate({c[3 + i], own}, 2) : own;
  };
  const Tensor query = heads_of(0, "q_num_heads");
  const Tensor key = heads_of(1, "kv_num_heads");
  const Tensor value = heads_of(2, "kv_num_heads");
  const bool is_fused =
      c.number("softcap", 0) <= 0 && !c.wants(3) && !c.has("softmax_precision") && value.dtype() == query.dtype();
  const bool is_triangle = is_fused && c.flag("is_causal") && !c.has(4) && !c.has(6) && !c.has("left_window_size");
  const Tensor mask =
      attention_mask(c, key.size(2), is_triangle ? Tensor() : visible_keys(c, query.size(2), key.size(2)));
  const std::optional<double> scale = c.has("scale") ? std::optional(c.number("scale")) : std::nullopt;
  const Tensors results =
      is_fused ? Tensors{nn::scaled_dot_product_attention(query, key, value,
                                                          {mask, 0, is_triangle, scale, query.size(1) != key.size(1)}),
                         {}}
               : attend_step_by_step(c, query, key, value, mask);
  return {is_packed ? joined_heads(results[0]) : results[0], key, value, results[1]};
}

Tensors linear_attention(const Call& c) {
  const std::string rule = c.choice("update_rule", "gated_delta linear gated delta");
  check(rule.starts_with("gated") == c.has(4) && rule.ends_with("delta") == c.has(5),
        "its decay and beta do not suit the rule {}", rule);
  const int64_t key_heads = c.integer("kv_num_heads");
  const int64_t heads = c.integer("v_num_heads", 0) > 0 ? c.integer("v_num_heads") : key_heads;
  check(heads > 0, "a count of heads must be at least 1");
  // As (length, batch, state heads, the heads that read each, size).
  const auto steps_of = [&](size_t i, int64_t own) {
    Tensor x = by_heads(c[i].astype(float32), own);
    if (own < heads) x = repeat(x, heads / own, 1);
    return moveaxis(unflatten(x, 1, {heads, std::max(own, heads) / heads}), 3, 0);
  };
  const Tensor query = steps_of(0, c.integer("q_num_heads"));
  Tensors rows{query, steps_of(1, key_heads), steps_of(2, heads)};
  if (c.has(4)) rows.push_back(swapaxes(exp(steps_of(4, heads)), 3, 4));
  if (c.has(5)) rows.push_back(expand_dims(swapaxes(c[5].astype(float32), 0, 1), {3, 4}));
  const Tensor first = c.has(3) ? c[3].astype(float32)
                                : zeros({query.size(1), heads, query.size(4), rows[2].size(4)}, float32, c.device());
  const auto step = [&](const Tensors& x) {
    const Tensor decayed = c.has(4) ? x[0] * x[4] : x[0];
    const Tensor state = decayed + swapaxes(x[2], 2, 3) * (c.has(5) ? x.back() * (x[3] - matmul(x[2], decayed)) : x[3]);
    return c.wants(2) ? Tensors{state, matmul(x[1], state), state} : Tensors{state, matmul(x[1], state)};
  };
  const Tensors results = scan_flat(step, {first}, rows, false);
  const Tensor scale = c.number("scale", 0) != 0 ? real_number(c.number("scale")) : rsqrt(real_number(query.size(4)));
  const DType kept = c[c.has(3) ? 3 : 0].dtype();
  return {(flatten(swapaxes(results[1], 0, 1), 2) * scale.astype(float32)).astype(c[0].dtype()),
          results[0].astype(kept), c.wants(2) ? swapaxes(results[2], 0, 1).astype(kept) : Tensor()};
}

Tensor rotate(const Call& c) {
  const Tensor x = c[0].ndim() == 3 ? by_heads(c[0], c.integer("num_heads")) : c[0];
  require_rank(x, 4, 4);
  const Dim size = c.integer("rotary_embedding_dim", 0) > 0 ? Dim(c.integer("rotary_embedding_dim")) : x.size(3);
  const auto table = [&](size_t i) { return slice(c.has(3) ? take(c[i], c[3]) : c[i], -1, 0, size / 2); };
  const Tensor y = rotated(x, table(1), table(2), c.flag("interleaved"));
  return c[0].ndim() == 3 ? joined_heads(y) : y;
}

}  // namespace

BRIM_AT_STARTUP {
  imports("Attention", "tttTTTT",
          "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size "
          "right_window_size",
          attention);
  imports("LinearAttention", "tttSTT", "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule",
          linear_attention);
  imports("RotaryEmbedding", "tssT", "interleaved num_heads rotary_embedding_dim", rotate);
}

}  // namespace brim::detail::onnx
