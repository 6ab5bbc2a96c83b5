#include "brim/backends/cpu/attention/query.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace brim::detail::cpu {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

float& at(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.data[row * matrix.row_stride + column * matrix.column_stride];
}

double bias_of(const AttentionMask& mask, int64_t query, int64_t key) {
  if (mask.data == nullptr) return 0;
  const int64_t offset = query * mask.row_stride + key * mask.column_stride;
  if (!mask.is_bool) return static_cast<const float*>(mask.data)[offset];
  return static_cast<const uint8_t*>(mask.data)[offset] != 0 ? 0 : -infinity;
}

double score_of(const AttentionHead& head, int64_t query, int64_t key) {
  const double bias = bias_of(head.mask, query, key);
  if (bias == -infinity) return bias;
  double product = 0;
  for (int64_t i = 0; i < head.key_size; ++i) product += double{at(head.query, query, i)} * at(head.key, key, i);
  return product * head.scale + bias;
}

}  // namespace

void mend_query(const AttentionHead& head, int64_t query) {
  bool has_nan = false;
  for (int64_t i = 0; i < head.value_size; ++i) has_nan = has_nan || std::isnan(at(head.out, query, i));
  if (!has_nan) return;

  std::vector<double> scores(head.causal ? std::min(head.keys, query + 1) : head.keys);
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    scores[key] = score_of(head, query, key);
    if (std::isnan(scores[key])) return;  // the NaN is right
  }
  const double peak = *std::max_element(scores.begin(), scores.end());
  std::vector<double> sums(head.value_size);
  double total = 0;
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    if (scores[key] == -infinity) continue;
    const double weight = std::exp(scores[key] - peak);
    total += weight;
    for (int64_t i = 0; i < head.value_size; ++i) sums[i] += weight * at(head.value, key, i);
  }
  for (int64_t i = 0; i < head.value_size; ++i)
    at(head.out, query, i) = total == 0 ? 0 : static_cast<float>(sums[i] / total);
}

void clear_query(const AttentionHead& head, int64_t query) {
  for (int64_t i = 0; i < head.value_size; ++i) {
    float sum = 0;
    for (int64_t key = 0; key < head.keys; ++key) sum += 0 * at(head.value, key, i);
    at(head.out, query, i) = sum;
  }
}

}  // namespace brim::detail::cpu
