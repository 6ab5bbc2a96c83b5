#include "brim/backends/cpu/onednn/call.h"
#include "brim/backends/cpu/onednn/library.h"
#include "brim/ops/staging.h"

namespace brim::detail::onednn {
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
  Layout layout(DType working) const {
    return dense_layout(sizes, order(static_cast<int>(sizes.size()), transposed), working);
  }

  Ints sizes;
  bool transposed;
};

}  // namespace

Kernel prepare_matmul(const Array& a, const Array& b, const Array& product) {
  const MatrixLayout left(a, product.rank());
  const MatrixLayout right(b, product.rank());
  const DType working = working_dtype(a.dtype);
  CacheKey key;
  key.add(static_cast<int>(working));
  for (const MatrixLayout* operand : {&left, &right}) {
    key.add(operand->sizes);
    key.add(operand->transposed);
  }
  const Ints row_major = axis_range(0, product.rank());
  CachedCall call("matmul", key, [left, right, sizes = product.sizes, row_major, working] {
    const Layout result = dense_layout(sizes, row_major, working);
    return Call(
        describe<dnnl::matmul>(left.layout(working), right.layout(working), result)(),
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

}  // namespace brim::detail::onednn
