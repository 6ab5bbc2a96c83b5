#include "brim/ops/matmul.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/autocast.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/shape.h"

namespace brim {
namespace detail {
namespace {

void check_inner_sizes(const Ints& a, const Ints& b) {
  check(!a.empty() && !b.empty(), "matmul: shapes {} and {} must each have an axis; use * for a scalar", a, b);
  const int64_t rows = b[b.size() == 1 ? 0 : b.size() - 2];
  check(sizes_agree(a.back(), rows),
        "matmul: shapes {} and {} do not multiply: the inner sizes {} and {} must be equal", a, b, a.back(), rows);
}

Tensor conjugate(const Tensor& x) { return is_complex(x.dtype()) ? conj(x) : x; }
Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

struct Matmul {
  static constexpr std::string_view name = "matmul";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::other_factor, .broadcasts = true};

  Outputs infer(Arrays inputs) const {
    const Array& a = inputs[0];
    const Array& b = inputs[1];
    check<TypeError>(a.dtype == b.dtype, "matmul: the dtypes {} and {} must be the same", a.dtype, b.dtype);
    check(a.rank() >= 2 && b.rank() >= 2, "matmul: shapes {} and {} must each have at least 2 axes", a.sizes, b.sizes);
    check_inner_sizes(a.sizes, b.sizes);
    const auto batch = [](const Array& operand) { return Ints(operand.sizes.begin(), operand.sizes.end() - 2); };
    Ints sizes = broadcast_sizes(name, batch(a), batch(b));
    sizes.push_back(a.sizes[a.rank() - 2]);
    sizes.push_back(b.sizes.back());
    return {dense_array(name, a.dtype, a.device, std::move(sizes))};
  }

  /// The engine takes what the kernels do not.
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const DType dtype = inputs[0].dtype();
    const int rank = std::max(inputs[0].ndim(), inputs[1].ndim());
    if (compute_dtype(dtype) == float32 && rank <= max_matmul_axes && kernels::matmul.has(inputs[0].device()))
      return {};
    Program program;
    const Term a = program.load(0, dtype).cast(compute_dtype(dtype));
    const Term b = program.load(1, dtype).cast(compute_dtype(dtype));
    program.reduce(Opcode::add, a * b);
    const Tensor sums = evaluate(program, {expand_dims(inputs[0], -1), expand_dims(inputs[1], -3)}, {rank - 1})[0];
    return Tensors{squeeze(sums, -2).astype(dtype)};
  }

  static Kernel prepare(Arrays inputs, Arrays outputs) {
    return kernels::matmul[outputs[0].device](inputs[0], inputs[1], outputs[0]);
  }

  static Capabilities capabilities(Arrays /*inputs*/) { return {.is_matmul = true}; }

  Tensors gradient(const Backward& backward) const {
    const Tensor& grad = backward.grad();
    Tensors grads(2);
    if (backward.needs(0)) grads[0] = call(Matmul{}, {grad, transposed(conjugate(backward.input(1)))});
    // A linear layer multiplies by its transposed weight, so this way round the gradient lies as the weight does.
    if (backward.needs(1)) grads[1] = transposed(call(Matmul{}, {transposed(grad), conjugate(backward.input(0))}));
    return grads;
  }
};

BRIM_AT_STARTUP { register_ops<Matmul>(); }

/// Operands of one dtype with at least two axes.
Tensor multiply_matrices(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 2 || b.ndim() > 2) return call(Matmul{}, {a, b});
  // One tall product is faster than a batch of short ones, and the gradient of `b` needs no sum.
  Shape shape = a.shape();
  shape.back() = b.size(1);
  return reshape(call(Matmul{}, {flatten(a, 0, -2), b}), shape);
}

}  // namespace
}  // namespace detail

Tensor matmul(const Tensor& a, const Tensor& b) {
  // Checked here too, so that a message shows the shapes as they were given.
  detail::check_inner_sizes(detail::array_of(a).sizes, detail::array_of(b).sizes);
  const detail::TracerScope scope(detail::is_symbolic(a) ? a : b);
  DType dtype = promote_types(a.dtype(), b.dtype());
  if (compute_dtype(dtype) == float32) dtype = detail::autocast_dtype().value_or(dtype);
  const Tensor left = (a.ndim() == 1 ? expand_dims(a, 0) : a).astype(dtype);
  const Tensor right = (b.ndim() == 1 ? expand_dims(b, 1) : b).astype(dtype);
  Tensor product = detail::multiply_matrices(left, right);
  if (a.ndim() == 1) product = squeeze(product, -2);
  return b.ndim() == 1 ? squeeze(product, -1) : product;
}

}  // namespace brim
