#include "brim/ops/cpu/matmul.h"

#include "brim/ops/cpu/onednn.h"
#include "brim/ops/cpu/panel.h"
#include "brim/ops/cpu/scratch.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

static_assert(most_matmul_axes <= DNNL_MAX_NDIMS);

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

/// Under this many multiplications, a call to oneDNN takes longer to start than a second thread would save.
constexpr int64_t small_product = 1 << 20;

Kernel small_matmul(const Array& a, const Array& product) {
  const int64_t rows = a.sizes[0];
  std::vector<int64_t> offsets(2 * rows);
  for (int64_t i = 0; i < rows; ++i) {
    offsets[i] = i * a.strides[0];
    offsets[rows + i] = i * product.strides[0];
  }
  return [&kernels = panel_kernels(), offsets = std::move(offsets), rows](Arrays inputs, Arrays outputs) {
    thread_local Scratch scratch;
    const Array& b = inputs[1];
    for (int64_t first = 0; first < b.sizes[1]; first += kernels.width) {
      const int64_t columns = std::min(kernels.width, b.sizes[1] - first);
      float* panel = b.as<float>() + first * b.strides[1];
      if (b.strides[1] != 1 || b.strides[0] != columns || columns % kernels.lanes != 0) {
        const Matrix source{std::exchange(panel, scratch.take<float>(b.sizes[0] * kernels.width)), b.strides[0],
                            b.strides[1]};
        kernels.pack(panel, source, b.sizes[0], columns);
      }
      kernels.multiply({.left = {inputs[0].as<float>(), offsets.data()},
                        .rows = rows,
                        .segments = one_segment,
                        .depth = b.sizes[0],
                        .step = inputs[0].strides[1],
                        .panel = panel,
                        .columns = columns,
                        .out = {outputs[0].as<float>() + first, offsets.data() + rows}});
    }
  };
}

}  // namespace

Kernel prepare_matmul(const Array& a, const Array& b, const Array& product) {
  if (a.count() == 0 || b.count() == 0) return [](Arrays /*inputs*/, Arrays outputs) { fill_array(outputs[0], 0); };
  const PanelKernels& kernels = panel_kernels();
  if (product.rank() == 2 && a.dtype == float32 && kernels.is_fast &&
      a.count() <= small_product / kernels.pitch(b.sizes[1])) {
    return small_matmul(a, product);
  }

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

}  // namespace brim::detail::cpu
