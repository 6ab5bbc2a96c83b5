#include "brim/backends/cpu/convolution/tiled.h"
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

/// Read across its rows, so large an `a` would miss the cache at every step.
bool needs_packing(const Array& a) {
  return a.strides.back() != 1 && a.sizes[a.rank() - 2] * a.sizes.back() > cache_elements() / 4;
}

/// Reads both operands with any strides. A task packs one panel of `b`, slab by slab, for a block of rows of `a`.
class PanelMatmul {
 public:
  PanelMatmul(const Array& a, const Array& b, const Array& product)
      : rows_(product.sizes[product.rank() - 2]),
        columns_(product.sizes.back()),
        depth_(a.sizes.back()),
        panels_(divide_up(columns_, kernels_.width)),
        packs_left_(needs_packing(a)),
        batch_sizes_(product.sizes.begin(), product.sizes.end() - 2) {
    for (const Array* array : {&a, &b, &product}) {
      Ints sizes = batch_sizes_;
      sizes.append(array->sizes.end() - 2, array->sizes.end());
      strides_.push_back(broadcast_strides(*array, sizes));
    }
    matrices_ = product.count() / rows_ / columns_;
    blocks_ = std::max(divide_up(rows_, packs_left_ ? max_packed_rows : max_rows),
                       std::min(rows_ / min_rows, divide_up(8, matrices_ * panels_)));
    for (const int array : {0, 2}) {
      for (int64_t i = 0; i < divide_up(rows_, blocks_); ++i)
        offsets_.push_back(i * (array == 0 && packs_left_ ? packed_pitch : row_stride(array)));
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    const int64_t work = rows_ / blocks_ * kernels_.pitch(columns_) / panels_ * depth_;
    const int64_t elements = 1 + work / (small_product / elements_per_thread);
    parallel_for(matrices_ * blocks_ * panels_, elements, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin, count = 0; task < end; task += count) {
        // The panels that meet one block of rows share its packing.
        count = packs_left_ ? std::min(end - task, panels_ - task % panels_) : 1;
        multiply(matrices_at(task / panels_ / blocks_,
                             {inputs[0].as<float>(), inputs[1].as<float>(), outputs[0].as<float>()}),
                 {rows_, blocks_, task / panels_ % blocks_}, task % panels_, count);
      }
    });
  }

 private:
  static constexpr int64_t max_rows = 384;
  static constexpr int64_t min_rows = 64;
  static constexpr int64_t max_depth = 256;
  static constexpr int64_t max_packed_rows = 256;
  static constexpr int64_t packed_pitch = max_depth + 16;  // so that the rows fall into different sets of the cache

  int64_t row_stride(int array) const { return strides_[array][batch_sizes_.size()]; }

  std::array<float*, 3> matrices_at(int64_t index, std::array<float*, 3> data) const {
    for (int64_t axis = std::ssize(batch_sizes_); axis-- > 0; index /= batch_sizes_[axis]) {
      for (int i = 0; i < 3; ++i) data[i] += index % batch_sizes_[axis] * strides_[i][axis];
    }
    return data;
  }

  void multiply(const std::array<float*, 3>& data, Part rows, int64_t first_panel, int64_t count) const {
    thread_local Scratch left_scratch;
    const int64_t slabs = divide_up(depth_, max_depth);
    for (int64_t index = 0; index < slabs; ++index) {
      const Part slab(depth_, slabs, index);
      Matrix left{data[0] + rows.first * row_stride(0) + slab.first * strides_[0].back(), row_stride(0),
                  strides_[0].back()};
      if (packs_left_) {
        const Matrix packed{left_scratch.take<float>(rows.size * packed_pitch), packed_pitch};
        kernels_.copy(packed, std::exchange(left, packed), rows.size, slab.size);
      }
      for (int64_t panel = first_panel; panel < first_panel + count; ++panel) {
        multiply_slab(data, left, rows, slab, {kernels_, columns_, panel});
      }
    }
  }

  void multiply_slab(const std::array<float*, 3>& data, Matrix left, Part rows, Part slab, PanelColumns columns) const {
    thread_local Scratch scratch;
    const Rows out{data[2] + rows.first * row_stride(2) + columns.first, offsets_.data() + offsets_.size() / 2};
    const Matrix source{data[1] + slab.first * row_stride(1) + columns.first * strides_[1].back(), row_stride(1),
                        strides_[1].back()};
    const bool is_panel =
        source.column_stride == 1 && source.row_stride == columns.size && columns.size == columns.pitch;
    float* panel = is_panel ? source.data : scratch.take<float>(slab.size * columns.pitch);
    if (!is_panel) kernels_.pack(panel, source, slab.size, columns.size);
    kernels_.multiply({.left = {left.data, offsets_.data()},
                       .rows = rows.size,
                       .segments = one_segment,
                       .depth = slab.size,
                       .step = left.column_stride,
                       .panel = panel,
                       .columns = columns.size,
                       .out = out,
                       .epilogue = {.addend = slab.first == 0 ? Rows() : out},
                       .is_out_cached = slab.first > 0});
  }

  const PanelKernels& kernels_ = panel_kernels();
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  int64_t panels_;
  bool packs_left_;
  Ints batch_sizes_;
  int64_t matrices_;
  int64_t blocks_;
  SmallVector<Ints, 3> strides_;  // of a, b and the product
  std::vector<int64_t> offsets_;  // of a block's rows in a, and then in the product
};

/// oneDNN is better for a thin product.
bool suits_panels(const Array& a, const Array& b) {
  const PanelKernels& kernels = panel_kernels();
  if (a.dtype != float32 || !kernels.is_fast) return false;
  const int64_t rows = a.sizes[a.rank() - 2];
  const int64_t elements = rows * a.sizes.back();
  if (elements <= small_product / kernels.pitch(b.sizes.back())) return true;
  return rows >= 12 && b.sizes.back() >= (needs_packing(a) ? 64 : kernels.lanes);
}

Kernel prepare_matmul(const Array& a, const Array& b, const Array& product) {
  if (a.count() == 0 || b.count() == 0) return [](Arrays /*inputs*/, Arrays outputs) { fill_array(outputs[0], 0); };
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
