#pragma once

#include <optional>

#include "brim/backends/cpu/matmul/panel.h"

namespace brim::detail::cpu {

/// A row for each query, and a column for each key.
struct AttentionMask {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;  // 0 or 1
  /// Otherwise it holds floats to add.
  bool is_bool = false;
};

/// One head's attention. Each matrix has a row for each query or key.
struct AttentionHead {
  int64_t queries, keys, key_size, value_size;
  float scale;
  bool causal;
  /// Set where a model spelt the steps out. A key that a bool mask hides then has this score, and infinities and NaNs
  /// spread as those steps have them, even from hidden keys.
  std::optional<float> hidden_score = {};
  Matrix query = {}, key = {}, value = {}, out = {};
  AttentionMask mask = {};

  bool hides_keys() const { return hidden_score ? mask.is_bool : causal || mask.data != nullptr; }
};

/// A whole call, with `hidden_score` set.
void attend_as_spelt(Arrays inputs, const Array& output, float hidden_score);

/// A head has at most one part for each so many queries, rounded up.
inline constexpr int64_t queries_per_part = 64;

/// Computes one of `parts` shares of the queries, which take about equally long.
void attend(const AttentionHead& head, int64_t part, int64_t parts);

struct HeadGradients {
  Matrix query, key, value;
};

/// `head.out` is the gradient of the result. For the keys and the values, gives the sums over that share of the
/// queries.
void attend_backward(const AttentionHead& head, const HeadGradients& grads, int64_t part, int64_t parts);

}  // namespace brim::detail::cpu
