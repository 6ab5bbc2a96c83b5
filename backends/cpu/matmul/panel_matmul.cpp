#include "brim/backends/cpu/matmul/panel_matmul.h"

#include <numeric>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"

namespace brim::detail::cpu {
namespace {

/// This many multiplications are worth a thread, or a call to oneDNN.
constexpr int64_t small_product = 1 << 20;

/// Read across its rows, or with rows that fall on the same few sets, so large an `a` would miss the cache.
bool needs_packing(const Array& a) {
  const bool is_scattered = a.strides.back() != 1 || a.strides[a.rank() - 2] * item_size(a.dtype) % 4096 == 0;
  return is_scattered && a.sizes[a.rank() - 2] * a.sizes.back() > cache_elements() / 4;
}

/// A task is a rectangle of the product. For each slab of the depth it packs its panels of `b`, and multiplies block
/// after block of rows of `a` by them all. The depth counts words, which are floats or pairs of bfloat16.
class PanelMatmul {
 public:
  PanelMatmul(const Array& a, const Array& b, const Array& product)
      : is_half_(a.dtype == bfloat16),
        per_word_(is_half_ && kernels_.multiply_pairs != nullptr ? 2 : 1),
        rows_(product.sizes[product.rank() - 2]),
        columns_(product.sizes.back()),
        terms_(a.sizes.back()),
        depth_(divide_up(terms_, per_word_)),
        panels_(divide_up(columns_, kernels_.width)),
        batch_sizes_(product.sizes.begin(), product.sizes.end() - 2),
        matrices_(product.count() / rows_ / columns_),
        row_parts_(divide_up(rows_, max_rows)),
        column_parts_(divide_up(columns_, max_columns)) {
    for (const Array* array : {&a, &b, &product}) {
      Ints sizes = batch_sizes_;
      sizes.append(array->sizes.end() - 2, array->sizes.end());
      strides_.push_back(broadcast_strides(*array, sizes));
    }
    const bool has_words = !is_half_ || (per_word_ == 2 && step(0) == 1 && (row_stride(0) | terms_) % 2 == 0);
    packs_left_ = !has_words || (needs_packing(a) && (step(0) != 1 || columns_ >= max_columns / 2));
    keeps_columns_ = per_word_ == 2 && row_stride(0) == 1 && step(0) != 1;
    share_among(std::min<int64_t>(get_num_threads(), work() / small_product));

    const int64_t run = kernels_.width * (is_half_ ? 2 : 1);  // what is fetched ahead for one row
    const int64_t runs = divide_up(block_rows_, run);         // of a block, at one depth
    fetched_terms_ = row_stride(0) == 1 ? block_rows_ / runs : run;
    const int64_t block = std::min(rows_, block_rows_);
    offsets_.resize(4 * block);
    for (int64_t i = 0; i < block; ++i) {
      offsets_[i] = i * (keeps_columns_ ? 1 : packs_left_ ? packed_pitch : row_stride(0) / per_word_);
      offsets_[block + i] = i * row_stride(2);
      offsets_[2 * block + i] = i * sum_pitch;
      offsets_[3 * block + i] = row_stride(0) == 1 ? i / runs * step(0) + i % runs * run : i * row_stride(0);
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t elements = 1 + work() / tasks() / (small_product / elements_per_thread);
    parallel_for(tasks(), elements, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto data = matrices_at(task / column_parts_ / row_parts_, {inputs[0], inputs[1], outputs[0]});
        const int64_t slabs = divide_up(depth_, max_depth);
        for (int64_t slab = 0; slab < slabs; ++slab) {
          multiply(data, {rows_, row_parts_, task / column_parts_ % row_parts_}, {depth_, slabs, slab},
                   {panels_, column_parts_, task % column_parts_});
        }
      }
    });
  }

 private:
  static constexpr int64_t max_rows = 1024;
  static constexpr int64_t max_columns = 256;
  static constexpr int64_t max_depth = 256;
  // So that the rows fall into different sets of the cache.
  static constexpr int64_t packed_pitch = max_depth + 16;
  static constexpr int64_t sum_pitch = max_columns + 16;

  enum Table : uint8_t { of_left, of_out, of_sum, of_ahead };

  /// For the rows of a block.
  const int64_t* offsets(Table table) const { return offsets_.data() + table * (offsets_.size() / 4); }
  int64_t tasks() const { return matrices_ * row_parts_ * column_parts_; }
  int64_t work() const { return matrices_ * rows_ * kernels_.pitch(columns_) * depth_; }
  int64_t row_stride(int array) const { return strides_[array][batch_sizes_.size()]; }
  int64_t step(int array) const { return strides_[array].back(); }
  int64_t terms_in(int64_t first, int64_t words) const {
    return std::min(words * per_word_, terms_ - first * per_word_);
  }

  /// Each cut has something packed once more, so there are as few as give the threads equal shares.
  void share_among(int64_t threads) {
    while (threads > 1 && tasks() % threads != 0 && tasks() < 8 * threads) {
      const bool is_wide = (packs_left_ ? 1 : 4) * columns_ / column_parts_ > rows_ / row_parts_;
      if (is_wide && column_parts_ < panels_) {
        ++column_parts_;
      } else if (rows_ / row_parts_ >= 24) {
        ++row_parts_;
      } else {
        return;
      }
    }
  }

  std::array<Elements, 3> matrices_at(int64_t index, std::array<Elements, 3> data) const {
    for (int64_t axis = std::ssize(batch_sizes_); axis-- > 0; index /= batch_sizes_[axis]) {
      for (int i = 0; i < 3; ++i) data[i] = data[i] + index % batch_sizes_[axis] * strides_[i][axis];
    }
    return data;
  }

  void pack(float* to, Elements b, Part slab, int64_t first_panel, int64_t count) const {
    // A few rows at a time, so that memory is read in its order.
    const int64_t at_once = count > 1 && step(1) == 1 ? 8 : slab.size;
    for (int64_t row = 0; row < slab.size; row += at_once) {
      const int64_t words = std::min(at_once, slab.size - row);
      for (int64_t i = 0; i < count; ++i) {
        const PanelColumns columns(kernels_, columns_, first_panel + i);
        const ElementMatrix from{b + ((slab.first + row) * per_word_ * row_stride(1) + columns.first * step(1)),
                                 row_stride(1), step(1)};
        float* panel = to + i * slab.size * kernels_.width + row * columns.pitch;
        if (per_word_ == 1) {
          kernels_.pack(panel, from, words, columns.size);
        } else {
          kernels_.pair_rows({panel, columns.pitch}, from, terms_in(slab.first + row, words), columns.size);
        }
      }
    }
  }

  /// A block of rows of `a`, in words. Its row stride is in the offsets.
  Matrix left_block(Elements first, int64_t count, Part slab) const {
    if (!packs_left_) return {first.as<float>(), 0, step(0)};
    thread_local Scratch scratch;
    auto* data = scratch.take<float>((block_rows_ + 16) * packed_pitch);
    const Matrix copy = keeps_columns_ ? Matrix{data, 1, block_rows_ + 16} : Matrix{data, packed_pitch};
    if (per_word_ == 1) {
      kernels_.copy(copy, {first, row_stride(0), step(0)}, count, slab.size);
    } else {
      kernels_.pair_rows({data, copy.column_stride, copy.row_stride}, {first, step(0), row_stride(0)},
                         terms_in(slab.first, slab.size), count);
    }
    return copy;
  }

  void multiply(const std::array<Elements, 3>& data, Part rows, Part slab, Part panels) const {
    thread_local std::array<Scratch, 2> scratch;
    const int64_t panel_size = slab.size * kernels_.width;
    const bool is_panel = !is_half_ && panels_ == 1 && step(1) == 1 && row_stride(1) == kernels_.pitch(columns_) &&
                          columns_ % kernels_.lanes == 0;
    const bool has_blocks = rows.size > block_rows_;
    float* packed = is_panel ? data[1].as<float>() + slab.first * columns_
                             : scratch[0].take<float>((has_blocks ? panels.size : 1) * panel_size);
    if (has_blocks && !is_panel) pack(packed, data[1], slab, panels.first, panels.size);
    // Sums in bfloat16 would round after each slab.
    float* wide = is_half_ && slab.size < depth_ ? scratch[1].take<float>(rows.size * sum_pitch) : nullptr;

    // If the next slab of `b` is one run, all calls share the fetching of that.
    const bool is_last = slab.first + slab.size == depth_;
    const bool fetches_slab = !is_last && column_parts_ == 1 && row_stride(1) == columns_;
    const float* next_slab = (data[1] + (slab.first + slab.size) * per_word_ * row_stride(1)).as<float>();
    const int64_t share = slab.size * columns_ / (divide_up(rows.size, block_rows_) * panels.size);

    for (int64_t row = rows.first, end = row + rows.size; row < end; row += block_rows_) {
      const int64_t count = std::min(block_rows_, end - row);
      const Elements first = data[0] + (row * row_stride(0) + slab.first * per_word_ * step(0));
      // While one block is multiplied, each panel fetches a part of the next.
      const Elements next = row + count < end ? first + count * row_stride(0)
                            : is_last         ? Elements()
                                      : first + ((rows.first - row) * row_stride(0) + slab.size * per_word_ * step(0));
      const Matrix left = left_block(first, count, slab);
      for (int64_t i = 0; i < panels.size; ++i) {
        const PanelColumns columns(kernels_, columns_, panels.first + i);
        if (!has_blocks && !is_panel) pack(packed, data[1], slab, panels.first + i, 1);
        const ElementRows out{data[2] + (row * row_stride(2) + columns.first), offsets(of_out)};
        const Rows sums = wide != nullptr
                              ? Rows{wide + (row - rows.first) * sum_pitch + i * kernels_.width, offsets(of_sum)}
                              : Rows{out.start.as<float>(), out.offsets};
        multiply_({.left = {left.data, offsets(of_left)},
                   .rows = count,
                   .segments = one_segment,
                   .depth = slab.size,
                   .step = left.column_stride,
                   .panel = packed + (has_blocks ? i * panel_size : 0),
                   .columns = columns.size,
                   .out = is_last ? out : sums,
                   .next = fetches_slab ? std::exchange(next_slab, next_slab + share) : nullptr,
                   .next_size = share,
                   .ahead = {next + i * fetched_terms_ * step(0), offsets(of_ahead)},
                   .earlier = slab.first == 0 ? Rows() : sums});
      }
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  int64_t block_rows_ = std::lcm(96, kernels_.width);
  bool is_half_;
  int64_t per_word_;
  void (*multiply_)(const PanelProduct&) = kernels_.multiply_words(per_word_ == 2);
  int64_t rows_;
  int64_t columns_;
  int64_t terms_;
  int64_t depth_;
  int64_t panels_;
  Ints batch_sizes_;
  int64_t matrices_;
  int64_t row_parts_;
  int64_t column_parts_;
  SmallVector<Ints, 3> strides_;  // of a, b and the product
  bool packs_left_;
  /// The packed block is transposed, as `a` is, which saves moving the pairs again.
  bool keeps_columns_;
  int64_t fetched_terms_;  // by one call
  std::vector<int64_t> offsets_;
};

}  // namespace

bool suits_panels(const Array& a, const Array& b) {
  const PanelKernels& kernels = panel_kernels();
  const int64_t rows = a.sizes[a.rank() - 2];
  if (rows * a.sizes.back() <= small_product / kernels.pitch(b.sizes.back())) return true;
  return rows >= 12 && b.sizes.back() >= (a.strides.back() != 1 && needs_packing(a) ? 64 : kernels.lanes);
}

Kernel panel_matmul(const Array& a, const Array& b, const Array& product) { return PanelMatmul(a, b, product); }

}  // namespace brim::detail::cpu
