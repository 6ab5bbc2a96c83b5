#pragma once

#include <optional>

#include "brim/nn/module.h"

namespace brim::nn {

struct AttentionOptions {
  /// Broadcasts to (..., queries, keys). Either bool, and true where a query may look, or added to the scores.
  Tensor attn_mask = {};
  /// Applies whatever the mode.
  double dropout_p = 0;
  /// Query i sees the keys up to i.
  bool is_causal = false;
  /// By default 1 / sqrt(size).
  std::optional<double> scale = {};
  /// The keys and values may have fewer heads, on axis -3, each serving several neighbouring heads of the queries.
  bool enable_gqa = false;
};

/// softmax(query @ key.T * scale + mask) @ value, for (..., queries, size), (..., keys, size) and (..., keys, any).
/// Only the backward pass holds all the scores at once. A query that may see no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// The sizes of a key and of a value, by default `embed_dim`.
  std::optional<int64_t> kdim = {};
  std::optional<int64_t> vdim = {};
  /// Inputs are (batch, length, size), and otherwise (length, batch, size).
  bool batch_first = false;
};

/// Here a bool mask is true where a query may *not* look, as in PyTorch. A floating one is added to the scores.
struct AttendOptions {
  /// (batch, keys)
  Tensor key_padding_mask = {};
  /// Switch it off for speed: the weights are all the scores.
  bool need_weights = true;
  /// (queries, keys) or (batch * heads, queries, keys)
  Tensor attn_mask = {};
  bool average_attn_weights = true;
  bool is_causal = false;
};

struct Attended {
  Tensor output, weights;
};

class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options = {});

  /// The inputs may lack the batch axis.
  Attended attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttendOptions& options = {}) const;
  /// The output for a query, a key and a value, or for one tensor that is all three.
  Tensors forward_many(const Tensors& inputs) const override;
  std::string extra_repr() const override;

 private:
  Tensors project(const Tensor& query, const Tensor& key, const Tensor& value) const;

  int64_t embed_dim_;
  int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace brim::nn
