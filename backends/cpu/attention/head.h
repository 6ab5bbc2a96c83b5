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

/// Of a model that spells its attention out. Infinities and NaNs spread as its steps have them, even from hidden keys.
struct SpeltSteps {
  /// The scores are multiplied or divided by `number`.
  Opcode scaling;
  float number;
  /// Of a key that a bool mask hides.
  float hidden_score;
  /// Weights that are NaN become 0.
  bool clears_nans;
};

/// One head's attention. Each matrix has a row for each query or key.
struct AttentionHead {
  int64_t queries, keys, key_size, value_size;
  float scale;
  bool causal;
  std::optional<SpeltSteps> spelt = {};
  Matrix query = {}, key = {}, value = {}, out = {};
  AttentionMask mask = {};

  /// True if some keys must have no effect, whatever they hold.
  bool hides_keys() const { return !spelt && (causal || mask.data != nullptr); }
  bool clears_nans() const { return spelt && spelt->clears_nans; }
};

/// A whole call.
void attend_as_spelt(Arrays inputs, const Array& output, const SpeltSteps& steps);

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
