// Attention over one block of keys at a time. Each query keeps its highest score so far, and its sums relative to that.
// This file is compiled once for each instruction set.

#include "brim/ops/cpu/attention_head.h"

#include <limits>
#include <numbers>

#include "brim/ops/cpu/scratch.h"

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/ops/cpu/attention_head.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Vector = hn::Vec<hn::ScalableTag<float>>;

constexpr hn::ScalableTag<float> d;
constexpr int64_t lanes = hn::MaxLanes(d);
constexpr float infinity = std::numeric_limits<float>::infinity();
/// Their scores for a panel of queries stay in the first-level cache.
constexpr int64_t block_keys = 96;
/// Up to here, queries would leave most lanes of a panel empty.
constexpr int64_t few_queries = 4;

/// exp(x) for x <= 0 or NaN. What would come near the slow subnormal numbers is 0.
HWY_INLINE Vector decay(Vector x) {
  // The sum rounds to a whole number, and has the exponent of that power of 2 in its low bits.
  const Vector rounder = hn::Set(d, 0x1.8p23F + 127);
  const Vector log2e = hn::Set(d, std::numbers::log2e_v<float>);
  const Vector rounded = hn::MulAdd(x, log2e, rounder);
  const Vector fraction = hn::MulSub(x, log2e, rounded - rounder);
  // A minimax fit of 2^fraction on [-1/2, 1/2], within 1e-7.
  Vector power = hn::Set(d, 0.00132647355F);
  for (const float coefficient : {0.00967151765F, 0.0555073395F, 0.240222424F, 0.693147004F, 1.0F}) {
    power = hn::MulAdd(power, fraction, hn::Set(d, coefficient));
  }
  const Vector whole = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<decltype(d)>(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -64.0F)), power * whole);
}

/// What is subtracted from the scores. A query that has seen no key yet must not get infinity less infinity.
HWY_INLINE Vector shift_for(Vector peak) { return hn::IfThenZeroElse(hn::Eq(peak, hn::Set(d, -infinity)), peak); }

/// A query that sees no key gives zeros.
HWY_INLINE Vector reciprocal_or_zero(Vector total) {
  return hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Set(d, 1.0F) / total);
}

/// Multiplies `count` vectors that lie `step` apart.
HWY_INLINE void multiply_by(Vector factor, float* first, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i, first += step) hn::StoreU(hn::LoadU(d, first) * factor, d, first);
}

/// What the mask adds to one query's scores for `count` keys.
void read_mask(const AttentionMask& mask, int64_t query, int64_t first_key, int64_t count, float* __restrict to) {
  const int64_t start = query * mask.row_stride + first_key;
  if (mask.is_bool) {
    const uint8_t* flags = static_cast<const uint8_t*>(mask.data) + start;
    for (int64_t i = 0; i < count; ++i) to[i] = flags[i] != 0 ? 0 : -infinity;
  } else {
    std::copy_n(static_cast<const float*>(mask.data) + start, count, to);
  }
}

bool are_all(const float* numbers, int64_t count, float value) {
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others += numbers[i] != value ? 1 : 0;
  return others == 0;
}

/// Many queries, a panel of them at a time. Each lane is a query, so the scores and sums are the transposes of the
/// usual ones: the softmax never crosses lanes, its result is a panel already, and keys and values need no packing.
class PanelAttention {
 public:
  explicit PanelAttention(const AttentionHead& head) : head_(head) {
    thread_local Scratch floats;
    thread_local Scratch offsets;
    const int64_t width = kernels_.width;
    const int64_t sizes = head.key_size + head.value_size;
    // Rows that lie far apart compete for a few sets of the cache, which matters once they are read again.
    const bool gathers = head.queries > width;
    queries_ = floats.take<float>((sizes + 2 * block_keys + 2) * width + (gathers ? head.keys * sizes : 0));
    sums_ = queries_ + head.key_size * width;
    scores_ = sums_ + head.value_size * width;
    mask_rows_ = scores_ + block_keys * width;
    peaks_ = mask_rows_ + block_keys * width;
    totals_ = peaks_ + width;
    if (gathers) {
      gather(head_.key, head.key_size, totals_ + width);
      gather(head_.value, head.value_size, totals_ + width + head.keys * head.key_size);
    }
    panel_rows_ = std::max(block_keys, head.value_size);
    key_offsets_ = offsets.take<int64_t>(3 * panel_rows_);
    value_offsets_ = key_offsets_ + panel_rows_;
    panel_offsets_ = value_offsets_ + panel_rows_;
    for (int64_t i = 0; i < panel_rows_; ++i) {
      key_offsets_[i] = i * head_.key.row_stride;
      value_offsets_[i] = i * head_.value.column_stride;
    }
  }

  void run(int64_t part, int64_t parts) {
    // A panel of one vector is slow, so the vectors are shared out evenly.
    const int64_t vectors = divide_up(head_.queries, lanes);
    const int64_t panels = divide_up(vectors * lanes, kernels_.width);
    const auto start = [&](int64_t panel) { return std::min(head_.queries, panel * vectors / panels * lanes); };
    for (int64_t panel = part; panel < panels; panel += parts) {
      first_ = start(panel);
      columns_ = start(panel + 1) - first_;
      pitch_ = kernels_.pitch(columns_);
      run_panel();
    }
  }

 private:
  void gather(Matrix& rows, int64_t size, float* to) const {
    if (rows.row_stride == size && rows.column_stride == 1) return;
    kernels_.copy({to, size}, rows, head_.keys, size);
    rows = {to, size};
  }

  void run_panel() {
    for (int64_t i = 0; i < panel_rows_; ++i) panel_offsets_[i] = i * pitch_;
    const Matrix& query = head_.query;
    kernels_.pack(queries_, {query.data + first_ * query.row_stride, query.column_stride, query.row_stride},
                  head_.key_size, columns_);
    multiply_by(hn::Set(d, head_.scale), queries_, head_.key_size * pitch_ / lanes, lanes);
    std::fill_n(peaks_, pitch_, -infinity);
    std::fill_n(totals_, pitch_, 0.0F);
    has_sums_ = false;

    const int64_t keys = head_.causal ? std::min(head_.keys, first_ + columns_) : head_.keys;
    const int64_t step = divide_up(keys, divide_up(keys, block_keys));
    for (int64_t key = 0; key < keys; key += step) add_block(key, std::min(step, keys - key));

    if (!has_sums_) std::fill_n(sums_, head_.value_size * pitch_, 0.0F);
    for (int64_t i = 0; i < pitch_; i += lanes) {
      multiply_by(reciprocal_or_zero(hn::LoadU(d, totals_ + i)), sums_ + i, head_.value_size, pitch_);
    }
    const Matrix& out = head_.out;
    kernels_.copy({out.data + first_ * out.row_stride, out.row_stride, out.column_stride}, {sums_, 1, pitch_}, columns_,
                  head_.value_size);
  }

  void add_block(int64_t first_key, int64_t count) {
    const Rows scores{scores_, panel_offsets_};
    const Rows sums{sums_, panel_offsets_};
    bool is_masked = false;
    if (head_.mask.data != nullptr) {
      const int64_t rows = head_.mask.row_stride == 0 ? 1 : columns_;
      for (int64_t i = 0; i < rows; ++i) read_mask(head_.mask, first_ + i, first_key, count, mask_rows_ + i * count);
      if (are_all(mask_rows_, rows * count, -infinity)) return;
      is_masked = !are_all(mask_rows_, rows * count, 0);
      if (is_masked && rows > 1) kernels_.pack(scores_, {mask_rows_, 1, count}, count, columns_);
      for (int64_t i = 0; is_masked && rows == 1 && i < count; ++i) std::fill_n(scores[i], pitch_, mask_rows_[i]);
    }
    kernels_.multiply({.left = {head_.key.data + first_key * head_.key.row_stride, key_offsets_},
                       .rows = count,
                       .segments = one_segment,
                       .depth = head_.key_size,
                       .step = head_.key.column_stride,
                       .panel = queries_,
                       .columns = pitch_,
                       .out = scores,
                       .epilogue = {.addend = is_masked ? scores : Rows()}});
    for (int64_t i = std::max<int64_t>(0, first_ + 1 - first_key); head_.causal && i < count; ++i) {
      std::fill_n(scores[i], first_key + i - first_, -infinity);
    }
    for (int64_t i = 0; i < pitch_; i += lanes) weigh(i, count);
    kernels_.multiply({.left = {head_.value.data + first_key * head_.value.row_stride, value_offsets_},
                       .rows = head_.value_size,
                       .segments = one_segment,
                       .depth = count,
                       .step = head_.value.row_stride,
                       .panel = scores_,
                       .columns = pitch_,
                       .out = sums,
                       .epilogue = {.addend = has_sums_ ? sums : Rows()}});
    has_sums_ = true;
  }

  /// Turns the scores of one vector of queries into weights, and brings their sums to the same peak.
  void weigh(int64_t column, int64_t count) const {
    float* scores = scores_ + column;
    const int64_t pitch = pitch_;
    const Vector old_peak = hn::LoadU(d, peaks_ + column);
    Vector peak = old_peak;
    Vector other = hn::LoadU(d, scores + (count - 1) * pitch);
    for (int64_t i = 0; i + 1 < count; i += 2) {
      peak = hn::Max(peak, hn::LoadU(d, scores + i * pitch));
      other = hn::Max(other, hn::LoadU(d, scores + (i + 1) * pitch));
    }
    peak = hn::Max(peak, other);
    const Vector shift = shift_for(peak);
    Vector total = hn::Zero(d);
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i) {
      const Vector weight = decay(hn::LoadU(d, scores + i * pitch) - shift);
      hn::StoreU(weight, d, scores + i * pitch);
      total += weight;
    }
    const Vector fading = decay(old_peak - shift);
    hn::StoreU(peak, d, peaks_ + column);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, totals_ + column), fading, total), d, totals_ + column);
    if (has_sums_) multiply_by(fading, sums_ + column, head_.value_size, pitch);
  }

  const PanelKernels& kernels_ = panel_kernels();
  AttentionHead head_;
  float *queries_, *sums_, *scores_, *mask_rows_, *peaks_, *totals_;
  int64_t *key_offsets_, *value_offsets_, *panel_offsets_;
  int64_t panel_rows_;
  // The present panel.
  int64_t first_ = 0, columns_ = 0, pitch_ = 0;
  bool has_sums_ = false;
};

/// scores[i] += the product of the query and key i, for a vector's worth of keys, of which `count` exist.
HWY_INLINE void add_scores(const AttentionHead& head, const float* query, const float* key, int64_t count,
                           float* scores) {
  Vector sums[lanes];
  const float* rows[lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) {
    sums[i] = hn::Zero(d);
    rows[i] = key + std::min<int64_t>(i, count - 1) * head.key.row_stride;
  }
  for (int64_t at = 0; at < head.key_size; at += lanes) {
    const Vector part = hn::LoadU(d, query + at);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) sums[i] = hn::MulAdd(part, hn::LoadU(d, rows[i] + at), sums[i]);
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round adds neighbouring lanes, and so fits two vectors into one.
#pragma GCC unroll 4
  for (int left = lanes / 2; left > 0; left /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < left; ++i) {
      sums[i] = hn::ConcatEven(d, sums[2 * i + 1], sums[2 * i]) + hn::ConcatOdd(d, sums[2 * i + 1], sums[2 * i]);
    }
  }
#endif
  const Vector sum = hn::MulAdd(sums[0], hn::Set(d, head.scale), hn::LoadU(d, scores));
  hn::StoreU(hn::IfThenElse(hn::FirstN(d, count), sum, hn::Set(d, -infinity)), d, scores);
}

/// out = out * fading + the weighted sum of `count` rows, for `Vectors` vectors of each.
template <int Vectors>
HWY_INLINE void add_values(const float* weights, Matrix value, int64_t count, Vector fading, float* out) {
  Vector sums[Vectors];
  for (Vector& sum : sums) sum = hn::Zero(d);
  for (int64_t key = 0; key < count; ++key, value.data += value.row_stride) {
    const Vector weight = hn::Set(d, weights[key]);
    for (int i = 0; i < Vectors; ++i) sums[i] = hn::MulAdd(weight, hn::LoadU(d, value.data + i * lanes), sums[i]);
  }
  for (int i = 0; i < Vectors; ++i) {
    hn::StoreU(hn::MulAdd(hn::LoadU(d, out + i * lanes), fading, sums[i]), d, out + i * lanes);
  }
}

/// One query, as in decoding, with the lanes along each key and value.
void attend_alone(const AttentionHead& head, int64_t row) {
  const float* query = head.query.data + row * head.query.row_stride;
  float* out = head.out.data + row * head.out.row_stride;
  std::fill_n(out, head.value_size, 0.0F);
  Vector peak = hn::Set(d, -infinity);
  Vector totals = hn::Zero(d);
  const int64_t keys = head.causal ? std::min(head.keys, row + 1) : head.keys;
  for (int64_t first = 0; first < keys; first += block_keys) {
    const int64_t count = std::min(block_keys, keys - first);
    HWY_ALIGN float scores[block_keys] = {};
    if (head.mask.data != nullptr) {
      read_mask(head.mask, row, first, count, scores);
      if (are_all(scores, count, -infinity)) continue;
    }
    const Vector old_peak = peak;
    for (int64_t i = 0; i < count; i += lanes) {
      add_scores(head, query, head.key.data + (first + i) * head.key.row_stride, count - i, scores + i);
      peak = hn::Max(peak, hn::Load(d, scores + i));
    }
    peak = hn::MaxOfLanes(d, peak);
    const Vector shift = shift_for(peak);
    const Vector fading = decay(old_peak - shift);
    totals *= fading;
    for (int64_t i = 0; i < count; i += lanes) {
      const Vector weight = decay(hn::Load(d, scores + i) - shift);
      hn::Store(weight, d, scores + i);
      totals += weight;
    }
    const auto values = [&](int64_t at) {
      return Matrix{head.value.data + first * head.value.row_stride + at, head.value.row_stride};
    };
    int64_t at = 0;
    for (; at + 4 * lanes <= head.value_size; at += 4 * lanes)
      add_values<4>(scores, values(at), count, fading, out + at);
    for (; at < head.value_size; at += lanes) add_values<1>(scores, values(at), count, fading, out + at);
  }
  multiply_by(reciprocal_or_zero(hn::SumOfLanes(d, totals)), out, head.value_size / lanes, lanes);
}

}  // namespace

void attend_on_target(const AttentionHead& head, int64_t part, int64_t parts) {
  const bool has_whole_vectors = head.key_size % lanes == 0 && head.value_size % lanes == 0 &&
                                 head.query.column_stride == 1 && head.key.column_stride == 1 &&
                                 head.value.column_stride == 1 && head.out.column_stride == 1;
  if (head.queries > few_queries || !has_whole_vectors) return PanelAttention(head).run(part, parts);
  for (int64_t row = part; row < head.queries; row += parts) attend_alone(head, row);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(attend_on_target);

void attend(const AttentionHead& head, int64_t part, int64_t parts) {
  HWY_DYNAMIC_DISPATCH(attend_on_target)(head, part, parts);
}

}  // namespace brim::detail::cpu
#endif
