#pragma once

#include "brim/ops/cpu/panel.h"

namespace brim::detail::cpu {

/// A row for each query, with the keys adjacent in it.
struct AttentionMask {
  const void* data = nullptr;
  int64_t row_stride = 0;
  /// Otherwise it holds floats to add.
  bool is_bool = false;
};

/// One head's attention. Each matrix has a row for each query or key.
struct AttentionHead {
  int64_t queries, keys, key_size, value_size;
  float scale;
  bool causal;
  Matrix query = {}, key = {}, value = {}, out = {};
  AttentionMask mask = {};
};

/// Computes one of `parts` shares of the queries, which take about equally long.
void attend(const AttentionHead& head, int64_t part, int64_t parts);

}  // namespace brim::detail::cpu
