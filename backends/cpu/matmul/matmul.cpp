#include <numeric>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/matmul/thin.h"
#include "brim/backends/cpu/util/onednn.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

static_assert(max_matmul_axes <= DNNL_MAX_NDIMS);

/// How oneDNN reads an operand: a transposed view as it lies, and anything else in row-major order.
struct MatrixLayout {
  MatrixLayout(const Array& operand, int rank) : sizes(operand.sizes) {
    while (std::ssize(sizes) < rank) sizes.insert_at(0, 1);
    const int axes = operand.rank();
    transposed = !is_dense(operand, axis_range(0, axes)) && is_dense(operand, order(axes, true));
  }

  static Ints order(int rank, bool transposed) {
    Ints axes = axis_range(0, rank);
    if (transposed) std::swap(axes[rank - 2], axes[rank - 1]);
    return axes;
  }
  onednn::Layout layout(DType working) const {
    return onednn::dense_layout(sizes, order(static_cast<int>(sizes.size()), transposed), working);
  }

  Ints sizes;
  bool transposed;
};

/// This many multiplications are worth a thread, or a call to oneDNN.
constexpr int64_t small_product = 1 << 20;

/// Read across its rows, or with rows that fall on the same few sets, so large an `a` would miss the cache.
bool needs_packing(const Array& a) {
  const bool is_scattered = a.strides.back() != 1 || a.strides[a.rank() - 2] % 1024 == 0;
  return is_scattered && a.sizes[a.rank() - 2] * a.sizes.back() > cache_elements() / 4;
}

/// Reads both operands with any strides. A task is a rectangle of the product. For each slab of the depth it packs its
/// panels of `b`, and multiplies block after block of rows of `a` by them all.
class PanelMatmul {
 public:
  PanelMatmul(const Array& a, const Array& b, const Array& product)
      : rows_(product.sizes[product.rank() - 2]),
        columns_(product.sizes.back()),
        depth_(a.sizes.back()),
        panels_(divide_up(columns_, kernels_.width)),
        packs_left_(needs_packing(a) && (a.strides.back() != 1 || columns_ >= max_columns / 2)),
        batch_sizes_(product.sizes.begin(), product.sizes.end() - 2),
        matrices_(product.count() / rows_ / columns_),
        row_parts_(divide_up(rows_, max_rows)),
        column_parts_(divide_up(columns_, max_columns)) {
    for (const Array* array : {&a, &b, &product}) {
      Ints sizes = batch_sizes_;
      sizes.append(array->sizes.end() - 2, array->sizes.end());
      strides_.push_back(broadcast_strides(*array, sizes));
    }
    share_among(std::min<int64_t>(get_num_threads(), work() / small_product));
    const int64_t block = std::min(rows_, block_rows_);
    const int64_t runs = block_rows_ / kernels_.width;  // of a block, at one depth
    offsets_.resize(3 * block);
    for (int64_t i = 0; i < block; ++i) {
      offsets_[i] = i * (packs_left_ ? packed_pitch : row_stride(0));
      offsets_[block + i] = i * row_stride(2);
      offsets_[2 * block + i] =
          row_stride(0) == 1 ? i / runs * strides_[0].back() + i % runs * kernels_.width : i * row_stride(0);
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t elements = 1 + work() / tasks() / (small_product / elements_per_thread);
    parallel_for(tasks(), elements, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto data = matrices_at(task / column_parts_ / row_parts_,
                                      {inputs[0].as<float>(), inputs[1].as<float>(), outputs[0].as<float>()});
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
  static constexpr int64_t packed_pitch = max_depth + 16;  // so that the rows fall into different sets of the cache

  int64_t tasks() const { return matrices_ * row_parts_ * column_parts_; }
  int64_t work() const { return matrices_ * rows_ * kernels_.pitch(columns_) * depth_; }
  int64_t row_stride(int array) const { return strides_[array][batch_sizes_.size()]; }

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

  std::array<float*, 3> matrices_at(int64_t index, std::array<float*, 3> data) const {
    for (int64_t axis = std::ssize(batch_sizes_); axis-- > 0; index /= batch_sizes_[axis]) {
      for (int i = 0; i < 3; ++i) data[i] += index % batch_sizes_[axis] * strides_[i][axis];
    }
    return data;
  }

  void pack(float* to, float* b, Part slab, int64_t first_panel, int64_t count) const {
    // A few rows at a time, so that memory is read in its order.
    const int64_t step = count > 1 && strides_[1].back() == 1 ? 8 : slab.size;
    for (int64_t row = 0; row < slab.size; row += step) {
      for (int64_t i = 0; i < count; ++i) {
        const PanelColumns columns(kernels_, columns_, first_panel + i);
        float* from = b + (slab.first + row) * row_stride(1) + columns.first * strides_[1].back();
        kernels_.pack(to + i * slab.size * kernels_.width + row * columns.pitch,
                      {from, row_stride(1), strides_[1].back()}, std::min(step, slab.size - row), columns.size);
      }
    }
  }

  void multiply(const std::array<float*, 3>& data, Part rows, Part slab, Part panels) const {
    thread_local std::array<Scratch, 2> scratch;
    const int64_t panel_size = slab.size * kernels_.width;
    const int64_t step = strides_[0].back();
    const bool is_panel = panels_ == 1 && strides_[1].back() == 1 && row_stride(1) == kernels_.pitch(columns_) &&
                          columns_ % kernels_.lanes == 0;
    const bool has_blocks = rows.size > block_rows_;
    float* packed = is_panel ? data[1] + slab.first * columns_
                             : scratch[0].take<float>((has_blocks ? panels.size : 1) * panel_size);
    if (has_blocks && !is_panel) pack(packed, data[1], slab, panels.first, panels.size);

    // If the next slab of `b` is one run, all calls share the fetching of that.
    const bool is_last = slab.first + slab.size == depth_;
    const bool fetches_slab = !is_last && column_parts_ == 1 && row_stride(1) == columns_;
    const float* next_slab = data[1] + (slab.first + slab.size) * row_stride(1);
    const int64_t share = slab.size * columns_ / (divide_up(rows.size, block_rows_) * panels.size);

    const int64_t* offsets = offsets_.data();
    const size_t block = offsets_.size() / 3;
    for (int64_t row = rows.first, end = row + rows.size; row < end; row += block_rows_) {
      const int64_t count = std::min(block_rows_, end - row);
      Matrix left{data[0] + row * row_stride(0) + slab.first * step, row_stride(0), step};
      // While one block is multiplied, each panel fetches a part of the next.
      float* next = row + count < end ? left.data + count * row_stride(0)
                    : is_last         ? nullptr
                                      : left.data - (row - rows.first) * row_stride(0) + slab.size * step;
      if (packs_left_) {
        const Matrix copy{scratch[1].take<float>(count * packed_pitch), packed_pitch};
        kernels_.copy(copy, std::exchange(left, copy), count, slab.size);
      }
      for (int64_t i = 0; i < panels.size; ++i) {
        const PanelColumns columns(kernels_, columns_, panels.first + i);
        if (!has_blocks && !is_panel) pack(packed, data[1], slab, panels.first + i, 1);
        const Rows out{data[2] + row * row_stride(2) + columns.first, offsets + block};
        kernels_.multiply({.left = {left.data, offsets},
                           .rows = count,
                           .segments = one_segment,
                           .depth = slab.size,
                           .step = left.column_stride,
                           .panel = packed + (has_blocks ? i * panel_size : 0),
                           .columns = columns.size,
                           .out = out,
                           .epilogue = {.addend = slab.first == 0 ? Rows() : out},
                           .next = fetches_slab ? std::exchange(next_slab, next_slab + share) : nullptr,
                           .next_size = share,
                           .ahead = {next == nullptr ? next : next + i * kernels_.width * step, offsets + 2 * block}});
      }
    }
  }

  const PanelKernels& kernels_ = panel_kernels();
  int64_t block_rows_ = std::lcm(96, kernels_.width);
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  int64_t panels_;
  bool packs_left_;
  Ints batch_sizes_;
  int64_t matrices_;
  int64_t row_parts_;
  int64_t column_parts_;
  SmallVector<Ints, 3> strides_;  // of a, b and the product
  std::vector<int64_t> offsets_;  // of a block's rows in a and in the product, and of the runs to fetch ahead
};

/// oneDNN is better for a thin product.
bool suits_panels(const Array& a, const Array& b) {
  const PanelKernels& kernels = panel_kernels();
  if (a.dtype != float32 || !kernels.is_fast) return false;
  const int64_t rows = a.sizes[a.rank() - 2];
  const int64_t elements = rows * a.sizes.back();
  if (elements <= small_product / kernels.pitch(b.sizes.back())) return true;
  return rows >= 12 && b.sizes.back() >= (a.strides.back() != 1 && needs_packing(a) ? 64 : kernels.lanes);
}

Kernel prepare_matmul(const Array& a, const Array& b, const Array& product) {
  if (a.count() == 0 || b.count() == 0) return [](Arrays /*inputs*/, Arrays outputs) { fill_array(outputs[0], 0); };
  if (is_thin(a, b)) return multiply_thin;
  if (suits_panels(a, b) && (product.strides.back() == 1 || product.sizes.back() == 1))
    return PanelMatmul(a, b, product);

  const MatrixLayout left(a, product.rank());
  const MatrixLayout right(b, product.rank());
  const DType working = onednn::working_dtype(a.dtype);
  CacheKey key;
  key.add(static_cast<int>(working));
  for (const MatrixLayout* operand : {&left, &right}) {
    key.add(operand->sizes);
    key.add(operand->transposed);
  }
  const Ints row_major = axis_range(0, product.rank());
  onednn::CachedCall call("matmul", key, [left, right, sizes = product.sizes, row_major, working] {
    const onednn::Layout result = onednn::dense_layout(sizes, row_major, working);
    return onednn::Call(
        onednn::describe<dnnl::matmul>(left.layout(working), right.layout(working), result)(),
        {{DNNL_ARG_SRC, left.layout(working)}, {DNNL_ARG_WEIGHTS, right.layout(working)}, {DNNL_ARG_DST, result}});
  });
  return [call = std::move(call), row_major, working, left_order = MatrixLayout::order(a.rank(), left.transposed),
          right_order = MatrixLayout::order(b.rank(), right.transposed)](Arrays inputs, Arrays outputs) {
    const StagedInput first(inputs[0], working, left_order);
    const StagedInput second(inputs[1], working, right_order);
    const StagedOutput result(outputs[0], working, row_major);
    call.run(std::array{first->data, second->data, result->data});
    result.commit();
  };
}

}  // namespace

BRIM_AT_STARTUP { kernels::matmul.set(Device(), prepare_matmul); }

}  // namespace brim::detail::cpu
