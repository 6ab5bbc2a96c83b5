#include "brim/ops/cpu/matmul.h"

#include "brim/ops/cpu/onednn.h"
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
  onednn::Layout layout() const {
    return onednn::dense_layout(sizes, order(static_cast<int>(sizes.size()), transposed));
  }

  Ints sizes;
  bool transposed;
};

}  // namespace

Kernel prepare_matmul(const Array& a, const Array& b, const Array& product) {
  if (a.count() == 0 || b.count() == 0) return [](Arrays /*inputs*/, Arrays outputs) { fill_array(outputs[0], 0); };

  const MatrixLayout left(a, product.rank());
  const MatrixLayout right(b, product.rank());
  CacheKey key;
  for (const MatrixLayout* operand : {&left, &right}) {
    key.add(operand->sizes);
    key.add(operand->transposed);
  }
  const Ints row_major = axis_range(0, product.rank());
  onednn::CachedCall call("matmul", key, [left, right, sizes = product.sizes, row_major] {
    const onednn::Layout result = onednn::dense_layout(sizes, row_major);
    return onednn::Call(onednn::describe<dnnl::matmul>(left.layout(), right.layout(), result)(),
                        {{DNNL_ARG_SRC, left.layout()}, {DNNL_ARG_WEIGHTS, right.layout()}, {DNNL_ARG_DST, result}});
  });
  return [call = std::move(call), row_major, left_order = MatrixLayout::order(a.rank(), left.transposed),
          right_order = MatrixLayout::order(b.rank(), right.transposed)](Arrays inputs, Arrays outputs) {
    const StagedInput first(inputs[0], float32, left_order);
    const StagedInput second(inputs[1], float32, right_order);
    const StagedOutput result(outputs[0], float32, row_major);
    call.run(std::array{first->data, second->data, result->data});
    result.commit();
  };
}

}  // namespace brim::detail::cpu
