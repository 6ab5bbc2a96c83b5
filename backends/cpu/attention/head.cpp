// Attention over one block of keys at a time. Each query keeps its highest score so far, and its sums relative to that.
// This file is compiled once for each instruction set.

#include "brim/backends/cpu/attention/head.h"

#include <cmath>

#include "brim/backends/cpu/attention/query.h"
#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/attention/head.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/attention/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

/// Their scores for a panel of queries stay in the first-level cache.
constexpr int64_t block_keys = 96;
/// Up to here, the queries would leave too many lanes of a panel empty.
constexpr int64_t few_queries = std::max<int64_t>(4, lanes / 2);
/// The processor does not foresee rows that lie far apart, so they are asked for this many rows ahead.
constexpr int64_t lookahead = 16;

/// `count` is a whole number of vectors.
HWY_INLINE bool has_nan(const float* numbers, int64_t count) {
  auto found = hn::FirstN(d, 0);
  for (int64_t i = 0; i < count; i += lanes) found = hn::Or(found, hn::IsNaN(hn::LoadU(d, numbers + i)));
  return !hn::AllFalse(d, found);
}

HWY_INLINE void prefetch(const float* row, int64_t size) {
  for (int64_t i = 0; i < size; i += 16) __builtin_prefetch(row + i, 0, 2);
}

bool are_all(const float* numbers, int64_t count, float value) {
  if (numbers[0] != value) return false;
  int others = 0;
  for (int64_t i = 0; i < count; ++i) others += numbers[i] != value ? 1 : 0;
  return others == 0;
}

/// What a query's sums are multiplied by.
HWY_INLINE Vector final_factor(const AttentionHead& head, Vector total) {
  return head.spelt && !head.clears_nans() ? hn::Set(d, 1) / total : reciprocal_or_zero(total);
}

/// Keys or values with no gaps. Rows that lie far apart would compete for a few sets of the cache.
struct DenseRows {
  Matrix source = {};
  int64_t size = 0;
  float* copy = nullptr;
  /// Otherwise the copy has room for one block.
  bool keeps_all = false;
  int64_t copied = 0;

  float* block(int64_t first, int64_t count) {
    if (source.row_stride == size && source.column_stride == 1) return source.data + first * size;
    float* start = keeps_all ? copy + first * size : copy;
    if (!keeps_all) copied = first;
    const float* from = source.data + copied * source.row_stride;
    float* to = start + (copied - first) * size;
    const int64_t rows = first + count - copied;
    if (source.column_stride == 1 && size % lanes == 0) {
      for (int64_t row = 0; row < rows; ++row, from += source.row_stride, to += size) {
        prefetch(from + lookahead * source.row_stride, size);
        for (int64_t i = 0; i < size; i += lanes) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
      }
    } else if (rows > 0) {
      panel_kernels().copy({to, size}, {const_cast<float*>(from), source.row_stride, source.column_stride}, rows, size);
    }
    copied = std::max(copied, first + count);
    return start;
  }
};

/// Many queries, a panel of them at a time. Each lane is a query, so the scores and sums are the transposes of the
/// usual ones: the softmax never crosses lanes, its result is a panel already, and keys and values stay rows.
class PanelAttention {
 public:
  explicit PanelAttention(const AttentionHead& head) : head_(head) {
    thread_local Scratch floats;
    thread_local Scratch offsets;
    const int64_t width = kernels_.width;
    const int64_t sizes = head.key_size + head.value_size;
    const int64_t kept_keys = head.queries > width ? head.keys : block_keys;
    queries_ = floats.take<float>((sizes + 3 * block_keys + 3) * width + kept_keys * sizes);
    sums_ = queries_ + head.key_size * width;
    scores_ = sums_ + head.value_size * width;
    mask_rows_ = scores_ + block_keys * width;
    flags_ = mask_rows_ + block_keys * width;
    numbers_ = flags_ + block_keys * width;
    if (head.spelt) std::fill_n(numbers_, width, head.spelt->number);
    peaks_ = numbers_ + width;
    totals_ = peaks_ + width;
    keys_ = {head.key, head.key_size, totals_ + width, kept_keys >= head.keys};
    values_ = {head.value, head.value_size, keys_.copy + kept_keys * head.key_size, kept_keys >= head.keys};
    panel_rows_ = std::max(block_keys, head.value_size);
    key_offsets_ = offsets.take<int64_t>(3 * panel_rows_);
    value_offsets_ = key_offsets_ + panel_rows_;
    panel_offsets_ = value_offsets_ + panel_rows_;
    for (int64_t i = 0; i < panel_rows_; ++i) {
      key_offsets_[i] = i * head.key_size;
      value_offsets_[i] = i;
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
    const int64_t blocks = divide_up(keys, block_keys);
    const int64_t step = kernels_.pitch(divide_up(keys, blocks));
    for (int64_t key = 0; key < keys; key += step) add_block(key, std::min(step, keys - key));

    if (!has_sums_) std::fill_n(sums_, head_.value_size * pitch_, 0.0F);
    for (int64_t i = 0; i < pitch_; i += lanes) {
      multiply_by(final_factor(head_, hn::LoadU(d, totals_ + i)), sums_ + i, head_.value_size, pitch_);
    }
    const Matrix& out = head_.out;
    kernels_.copy({out.data + first_ * out.row_stride, out.row_stride, out.column_stride}, {sums_, 1, pitch_}, columns_,
                  head_.value_size);
    if (head_.hides_keys() && has_nan(sums_, head_.value_size * pitch_)) {
      for (int64_t row = first_; row < first_ + columns_; ++row) mend_query(head_, row);
    }
    for (int64_t i = 0; head_.clears_nans() && i < columns_; ++i) {
      if (std::isnan(totals_[i])) clear_query(head_, first_ + i);
    }
  }

  void add_block(int64_t first_key, int64_t count) {
    const Rows scores{scores_, panel_offsets_};
    const Rows sums{sums_, panel_offsets_};
    const bool replaces = head_.spelt && head_.mask.is_bool;
    const Rows mask{replaces ? flags_ : scores_, panel_offsets_};
    bool is_masked = false;
    if (head_.mask.data != nullptr) {
      const int64_t rows = head_.mask.row_stride == 0 ? 1 : columns_;
      for (int64_t i = 0; i < rows; ++i) read_mask(head_.mask, first_ + i, first_key, count, mask_rows_ + i * count);
      if (!head_.spelt && are_all(mask_rows_, rows * count, -infinity)) return;
      is_masked = !are_all(mask_rows_, rows * count, 0);
      if (is_masked && rows > 1) kernels_.pack(mask.data, {mask_rows_, 1, count}, count, columns_);
      for (int64_t i = 0; is_masked && rows == 1 && i < count; ++i) std::fill_n(mask[i], pitch_, mask_rows_[i]);
    }
    kernels_.multiply(
        {.left = {keys_.block(first_key, count), key_offsets_},
         .rows = count,
         .segments = one_segment,
         .depth = head_.key_size,
         .panel = queries_,
         .columns = pitch_,
         .out = scores,
         .epilogue = {.steps = head_.spelt ? std::span(&head_.spelt->scaling, 1) : std::span<const Opcode>(),
                      .operands = numbers_,
                      .addend = is_masked && !replaces ? mask : Rows()},
         .is_out_cached = true});
    for (int64_t i = 0; is_masked && replaces && i < count * pitch_; i += lanes) {
      const auto is_seen = hn::Eq(load(flags_ + i), hn::Zero(d));
      store(hn::IfThenElse(is_seen, load(scores_ + i), hn::Set(d, head_.spelt->hidden_score)), scores_ + i);
    }
    for (int64_t i = std::max<int64_t>(0, first_ + 1 - first_key); head_.causal && i < count; ++i) {
      std::fill_n(scores[i], first_key + i - first_, -infinity);
    }
    for (int64_t i = 0; i < pitch_; i += lanes) {
      if (!has_sums_) prefetch_rows(i);
      weigh(i, count);
    }
    kernels_.multiply({.left = {values_.block(first_key, count), value_offsets_},
                       .rows = head_.value_size,
                       .segments = one_segment,
                       .depth = count,
                       .step = head_.value_size,
                       .panel = scores_,
                       .columns = pitch_,
                       .out = sums,
                       .epilogue = {.addend = has_sums_ ? sums : Rows()},
                       .is_out_cached = true});
    has_sums_ = true;
  }

  /// Asks for the results of one vector of queries, and for the queries that take their place.
  void prefetch_rows(int64_t column) const {
    for (int64_t row = first_ + column; row < first_ + column + lanes; ++row) {
      prefetch(head_.out.data + row * head_.out.row_stride, head_.value_size);
      prefetch(head_.query.data + (row + pitch_) * head_.query.row_stride, head_.key_size);
    }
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
    const Vector total = to_weights(scores, count, pitch, peak);
    const Vector fading = decay(old_peak - shift_for(peak));
    hn::StoreU(peak, d, peaks_ + column);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, totals_ + column), fading, total), d, totals_ + column);
    if (has_sums_) multiply_by(fading, sums_ + column, head_.value_size, pitch);
  }

  const PanelKernels& kernels_ = panel_kernels();
  const AttentionHead& head_;
  DenseRows keys_, values_;
  float *queries_, *sums_, *scores_, *mask_rows_, *flags_, *numbers_, *peaks_, *totals_;
  int64_t *key_offsets_, *value_offsets_, *panel_offsets_;
  int64_t panel_rows_;
  // The present panel.
  int64_t first_ = 0, columns_ = 0, pitch_ = 0;
  bool has_sums_ = false;
};

/// Up to `few_queries`, as in decoding, with the lanes along each key and value. It reads each of those once.
class FewQueryAttention {
 public:
  explicit FewQueryAttention(const AttentionHead& head) : head_(head) {}

  void run() {
    for (int64_t row = 0; row < head_.queries; ++row) {
      std::fill_n(out(row), head_.value_size, 0.0F);
      peaks_[row] = hn::Set(d, -infinity);
      totals_[row] = hn::Zero(d);
    }
    const int64_t keys = head_.causal ? std::min(head_.keys, head_.queries) : head_.keys;
    for (first_ = 0; first_ < keys; first_ += block_keys) {
      count_ = std::min(block_keys, keys - first_);
      if (start_scores()) add_block();
    }
    for (int64_t row = 0; row < head_.queries; ++row) {
      const Vector total = hn::SumOfLanes(d, totals_[row]);
      multiply_by(final_factor(head_, total), out(row), head_.value_size / lanes, lanes);
      if (head_.clears_nans() && std::isnan(hn::GetLane(total))) clear_query(head_, row);
      if (head_.hides_keys() && has_nan(out(row), head_.value_size)) mend_query(head_, row);
    }
  }

 private:
  float* out(int64_t row) const { return head_.out.data + row * head_.out.row_stride; }

  /// Sets the scores to what the masks add. False if no query sees a key of this block.
  bool start_scores() {
    bool is_seen = head_.spelt.has_value();
    for (int64_t row = 0; row < head_.queries; ++row) {
      const int64_t visible = head_.causal ? std::clamp<int64_t>(row + 1 - first_, 0, count_) : count_;
      std::fill_n(scores_[row], block_keys, 0.0F);
      if (head_.mask.data != nullptr) read_mask(head_.mask, row, first_, visible, scores_[row]);
      std::fill(scores_[row] + visible, scores_[row] + block_keys, -infinity);
      is_seen = is_seen || !are_all(scores_[row], count_, -infinity);
    }
    return is_seen;
  }

  void add_block() {
    for (int64_t key = 0; key < count_; key += lanes) {
      add_scores<true>(0, key);
      for (int64_t row = 1; row < head_.queries; ++row) add_scores<false>(row, key);
    }
    for (int64_t row = 0; row < head_.queries; ++row) weigh(row);
    int64_t row = 0;
    for (; row + 3 <= head_.queries; row += 3) add_values<3>(row);
    if (head_.queries - row == 2) add_values<2>(row);
    if (head_.queries - row == 1) add_values<1>(row);
  }

  /// Of one query with a vector's worth of keys. Past the last key, that one is read again.
  template <bool LooksAhead>
  HWY_INLINE void add_scores(int64_t row, int64_t first_key) {
    const float* query = head_.query.data + row * head_.query.row_stride;
    const int64_t stride = head_.key.row_stride;
    const int64_t size = head_.key_size;
    const float* key = head_.key.data + (first_ + first_key) * stride;
    Vector sums[lanes];
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      sums[i] = hn::Zero(d);
      for (int64_t at = 0; at < size; at += lanes) {
        if (LooksAhead) prefetch(key + lookahead * stride + at, lanes);
        sums[i] = hn::MulAdd(hn::LoadU(d, query + at), hn::LoadU(d, key + at), sums[i]);
      }
      if (first_key + i + 1 < count_) key += stride;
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
    float* scores = scores_[row] + first_key;
    const Vector mask = hn::Load(d, scores);
    const auto is_hidden = hn::Eq(mask, hn::Neg(hn::Inf(d)));  // and stays so, even if the key is infinite
    if (!head_.spelt)
      return hn::Store(hn::IfThenElse(is_hidden, mask, hn::MulAdd(sums[0], hn::Set(d, head_.scale), mask)), d, scores);
    const auto [scaling, number, hidden_score, clears_nans] = *head_.spelt;
    const Vector scaled = scaling == Opcode::multiply ? sums[0] * hn::Set(d, number) : sums[0] / hn::Set(d, number);
    const Vector masked =
        head_.mask.is_bool ? hn::IfThenElse(is_hidden, hn::Set(d, hidden_score), scaled) : scaled + mask;
    hn::Store(hn::IfThenElse(hn::FirstN(d, count_ - first_key), masked, mask), d, scores);
  }

  /// Turns the scores of one query into weights, and brings its sums to the same peak.
  void weigh(int64_t row) {
    float* scores = scores_[row];
    Vector peak = peaks_[row];
    for (int64_t i = 0; i < count_; i += lanes) peak = hn::Max(peak, hn::Load(d, scores + i));
    peak = hn::MaxOfLanes(d, peak);
    const Vector fading = decay(peaks_[row] - shift_for(peak));
    peaks_[row] = peak;
    totals_[row] = hn::MulAdd(totals_[row], fading, to_weights(scores, divide_up(count_, lanes), lanes, peak));
    multiply_by(fading, out(row), head_.value_size / lanes, lanes);
  }

  template <int Queries>
  void add_values(int64_t row) {
    int64_t at = 0;
    for (; at + 4 * lanes <= head_.value_size; at += 4 * lanes) add_values<Queries, 4>(row, at);
    for (; at < head_.value_size; at += lanes) add_values<Queries, 1>(row, at);
  }

  template <int Queries, int Vectors>
  HWY_INLINE void add_values(int64_t first_row, int64_t at) {
    const int64_t stride = head_.value.row_stride;
    const float* value = head_.value.data + first_ * stride + at;
    Vector sums[Queries * Vectors];
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = hn::Zero(d);
    for (int64_t key = 0; key < count_; ++key, value += stride) {
      if (first_row == 0) prefetch(value + lookahead * stride, Vectors * lanes);
#pragma GCC unroll 12
      for (int i = 0; i < Queries * Vectors; ++i) {
        const Vector weight = hn::Set(d, scores_[first_row + i / Vectors][key]);
        sums[i] = hn::MulAdd(weight, hn::LoadU(d, value + i % Vectors * lanes), sums[i]);
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < Queries * Vectors; ++i) {
      float* total = out(first_row + i / Vectors) + at + i % Vectors * lanes;
      hn::StoreU(hn::LoadU(d, total) + sums[i], d, total);
    }
  }

  HWY_ALIGN float scores_[few_queries][block_keys];
  Vector peaks_[few_queries];
  Vector totals_[few_queries];  // of each lane
  const AttentionHead& head_;
  // The present block of keys.
  int64_t first_ = 0, count_ = 0;
};

}  // namespace

void attend_on_target(const AttentionHead& head, int64_t part, int64_t parts) {
  const bool has_whole_vectors = head.key_size % lanes == 0 && head.value_size % lanes == 0 &&
                                 head.query.column_stride == 1 && head.key.column_stride == 1 &&
                                 head.value.column_stride == 1 && head.out.column_stride == 1;
  head.queries <= few_queries&& has_whole_vectors ? FewQueryAttention(head).run()
                                                  : PanelAttention(head).run(part, parts);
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
