// The gradients of one head, a block of queries at a time. As in the forward pass each lane is a query, so a panel of
// queries has a row of scores for each key. This file is compiled once for each instruction set.

#include <cmath>

#include "brim/backends/cpu/attention/head.h"
#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/attention/gradient.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/attention/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

/// So many keys stay in the first-level cache.
constexpr int64_t slab_keys = 128;

Matrix from_row(Matrix matrix, int64_t row) {
  return {matrix.data + row * matrix.row_stride, matrix.row_stride, matrix.column_stride};
}
Matrix transposed(Matrix matrix) { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

/// For a product in which what is hidden has a weight of 0, and must have no effect whatever it holds.
void keep_finite(float* to, const float* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = std::abs(from[i]) < infinity ? from[i] : 0;
}

class HeadBackward {
 public:
  HeadBackward(const AttentionHead& head, const HeadGradients& grads) : head_(head), grads_(grads) {
    const int64_t size = std::max(head.key_size, head.value_size);
    const int64_t rows = std::max(head.keys, size);
    thread_local std::array<Scratch, 10> scratch;
    auto* next = scratch.begin();
    const auto take = [&](int64_t count) { return next++->take<float>(count); };
    keys_ = take(head.keys * head.key_size);
    finite_keys_ = take(head.hides_keys() ? head.keys * head.key_size : 0);
    values_ = take(head.keys * head.value_size);
    key_sums_ = take(head.keys * head.key_size);
    value_sums_ = take(head.keys * head.value_size);
    weights_ = take(head.keys * queries_per_part);
    slopes_ = take(head.keys * queries_per_part);
    panel_ = take(std::max({size, queries_per_part, slab_keys}) * width_);
    auto* offsets = next->take<int64_t>(4 * rows);
    for (const int64_t step : {head.key_size, head.value_size, width_, int64_t{1}}) {
      offsets_.push_back(offsets);
      for (int64_t i = 0; i < rows; ++i) *offsets++ = i * step;
    }
  }

  void run(int64_t part, int64_t parts) {
    const int64_t key_elements = head_.keys * head_.key_size;
    kernels_.copy({keys_, head_.key_size}, head_.key, head_.keys, head_.key_size);
    kernels_.copy({values_, head_.value_size}, head_.value, head_.keys, head_.value_size);
    if (head_.hides_keys()) keep_finite(finite_keys_, keys_, key_elements);
    std::fill_n(key_sums_, key_elements, 0.0F);
    std::fill_n(value_sums_, head_.keys * head_.value_size, 0.0F);
    for (int64_t first = part * queries_per_part; first < head_.queries; first += parts * queries_per_part) {
      run_block(first, std::min(queries_per_part, head_.queries - first));
    }
    kernels_.copy(grads_.key, {key_sums_, head_.key_size}, head_.keys, head_.key_size);
    kernels_.copy(grads_.value, {value_sums_, head_.value_size}, head_.keys, head_.value_size);
  }

 private:
  enum Pitch : uint8_t { of_keys, of_values, of_panel, of_columns };

  int64_t keys_seen_before(int64_t query) const { return head_.causal ? std::min(head_.keys, query) : head_.keys; }

  void run_block(int64_t first, int64_t count) {
    const int64_t keys = keys_seen_before(first + count);
    panel_starts_.clear();
    for (int64_t done = 0; done < count; done += width_) {
      panel_starts_.push_back(done * keys);
      const int64_t columns = std::min(width_, count - done);
      const int64_t seen = keys_seen_before(first + done + columns);
      float* weights = weights_ + done * keys;
      float* slopes = slopes_ + done * keys;
      find_scores(weights, slopes, first + done, columns, seen);
      multiply_rows(slopes, {values_, offsets_[of_values]}, seen, head_.value_size, from_row(head_.out, first + done),
                    columns, 1);
      for (int64_t lane = 0; lane < width_; lane += lanes) differentiate_softmax(weights + lane, slopes + lane, seen);
      for (float* rows : {weights, slopes}) std::fill(rows + seen * width_, rows + keys * width_, 0.0F);
      store_query_gradients(slopes, first + done, columns, seen);
    }
    add_over_queries({value_sums_, offsets_[of_values]}, weights_, keys, from_row(head_.out, first), count,
                     head_.value_size, false);
    add_over_queries({key_sums_, offsets_[of_keys]}, slopes_, keys, from_row(head_.query, first), count, head_.key_size,
                     head_.hides_keys());
  }

  /// A whole panel, with zeros past the last column.
  void pack(Matrix from, int64_t rows, int64_t columns) const {
    if (columns < width_) std::fill_n(panel_, rows * width_, 0.0F);
    kernels_.copy({panel_, width_}, from, rows, columns);
  }

  /// The products of each row of `left` with `columns` rows of `right`, times `factor`.
  void multiply_rows(float* out, Rows left, int64_t rows, int64_t size, Matrix right, int64_t columns,
                     float factor) const {
    pack(transposed(right), size, columns);
    if (factor != 1) multiply_by(hn::Set(d, factor), panel_, size * width_ / lanes, lanes);
    kernels_.multiply({.left = left,
                       .rows = rows,
                       .segments = one_segment,
                       .depth = size,
                       .panel = panel_,
                       .columns = width_,
                       .out = {out, offsets_[of_panel]},
                       .is_out_cached = true});
  }

  /// What is hidden gets -infinity, even if its product is NaN. `spare` has room for as many scores.
  void find_scores(float* scores, float* spare, int64_t first, int64_t columns, int64_t keys) const {
    multiply_rows(scores, {keys_, offsets_[of_keys]}, keys, head_.key_size, from_row(head_.query, first), columns,
                  head_.scale);
    for (int64_t key = 0; head_.mask.data != nullptr && key < keys; key += slab_keys) {
      const int64_t count = std::min(slab_keys, keys - key);
      for (int64_t i = 0; i < columns; ++i) read_mask(head_.mask, first + i, key, count, spare + i * count);
      pack({spare, 1, count}, count, columns);
      float* to = scores + key * width_;
      for (int64_t i = 0; i < count * width_; ++i) to[i] = panel_[i] == -infinity ? -infinity : to[i] + panel_[i];
    }
    for (int64_t key = first + 1; head_.causal && key < keys; ++key)
      std::fill_n(scores + key * width_, key - first, -infinity);
    for (int64_t key = 0; columns < width_ && key < keys; ++key)
      std::fill_n(scores + key * width_ + columns, width_ - columns, -infinity);
  }

  /// For one vector of queries: the scores become weights, and the gradients of the weights those of the products.
  void differentiate_softmax(float* weights, float* slopes, int64_t keys) const {
    const int64_t width = width_;
    const auto weighted = [](Vector weight, Vector x)
                              HWY_ATTR { return hn::IfThenZeroElse(hn::Eq(weight, hn::Zero(d)), weight * x); };
    Vector peak = hn::Set(d, -infinity);
    for (int64_t i = 0; i < keys * width; i += width) peak = hn::Max(peak, hn::LoadU(d, weights + i));
    const Vector share = reciprocal_or_zero(to_weights(weights, keys, width, peak));
    Vector mean = hn::Zero(d);
    for (int64_t i = 0; i < keys * width; i += width) {
      const Vector weight = hn::LoadU(d, weights + i) * share;
      hn::StoreU(weight, d, weights + i);
      mean += weighted(weight, hn::LoadU(d, slopes + i));
    }
    const Vector scale = hn::Set(d, head_.scale);
    for (int64_t i = 0; i < keys * width; i += width) {
      hn::StoreU(weighted(hn::LoadU(d, weights + i), (hn::LoadU(d, slopes + i) - mean) * scale), d, slopes + i);
    }
  }

  void store_query_gradients(const float* slopes, int64_t first, int64_t columns, int64_t keys) const {
    const Rows sums{panel_, offsets_[of_panel]};
    for (int64_t key = 0; key < keys; key += slab_keys) {
      kernels_.multiply(
          {.left = {(head_.hides_keys() ? finite_keys_ : keys_) + key * head_.key_size, offsets_[of_columns]},
           .rows = head_.key_size,
           .segments = one_segment,
           .depth = std::min(slab_keys, keys - key),
           .step = head_.key_size,
           .panel = slopes + key * width_,
           .columns = width_,
           .out = sums,
           .epilogue = {.addend = key == 0 ? Rows() : sums},
           .is_out_cached = true});
    }
    kernels_.copy(from_row(grads_.query, first), {panel_, 1, width_}, columns, head_.key_size);
  }

  /// Adds to each key's row the sum of the block's rows of `right`, times that key's `factors`.
  void add_over_queries(Rows sums, float* factors, int64_t keys, Matrix right, int64_t count, int64_t size,
                        bool drops_wild) const {
    const int64_t depth = std::ssize(panel_starts_) * width_;
    for (int64_t done = 0; done < size;
         done += width_, sums.data += width_, right.data += width_ * right.column_stride) {
      const int64_t columns = std::min(width_, size - done);
      const int64_t pitch = kernels_.pitch(columns);
      kernels_.pack(panel_, right, count, columns);
      std::fill(panel_ + count * pitch, panel_ + depth * pitch, 0.0F);
      if (drops_wild) keep_finite(panel_, panel_, count * pitch);
      kernels_.multiply({.left = {factors, offsets_[of_panel]},
                         .rows = keys,
                         .segments = panel_starts_,
                         .depth = width_,
                         .panel = panel_,
                         .columns = columns,
                         .out = sums,
                         .epilogue = {.addend = sums},
                         .is_out_cached = true});
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  int64_t width_ = kernels_.width;
  const AttentionHead& head_;
  const HeadGradients& grads_;
  float *keys_, *finite_keys_, *values_, *key_sums_, *value_sums_, *weights_, *slopes_, *panel_;
  SmallVector<const int64_t*, 4> offsets_;  // the multiples of each `Pitch`
  SmallVector<int64_t, 16> panel_starts_;   // in the present block's weights and slopes
};

}  // namespace

void attend_backward_on_target(const AttentionHead& head, const HeadGradients& grads, int64_t part, int64_t parts) {
  HeadBackward(head, grads).run(part, parts);
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(attend_backward_on_target);

void attend_backward(const AttentionHead& head, const HeadGradients& grads, int64_t part, int64_t parts) {
  HWY_DYNAMIC_DISPATCH(attend_backward_on_target)(head, grads, part, parts);
}

}  // namespace brim::detail::cpu
#endif
