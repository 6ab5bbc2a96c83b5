#include <cmath>

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/linalg.h"
#include "brim/ops/named_after.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {

Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis) {
  return detail::named_after("vecdot", [&] {
    const Tensor left = moveaxis(a, axis, -1);
    const Tensor right = moveaxis(b, axis, -1);
    check(detail::sizes_agree(left.size(-1).hint(), right.size(-1).hint()),
          "vecdot: shapes {} and {} differ on axis {}", detail::array_of(a).sizes, detail::array_of(b).sizes, axis);
    return sum(conj(left) * right, -1);
  });
}

namespace linalg {
namespace {

/// `x` to a power, whose slope at 0 counts as 0 where it is infinite.
Tensor flat_power(const Tensor& x, double exponent) {
  if (exponent >= 1 || exponent < 0) return power(x, exponent);
  const Tensor base = where(x == 0, 1, x);
  return where(x == 0, 0, exponent == 0.5 ? sqrt(base) : power(base, exponent));
}

Tensor norm_of_matrices(const Tensor& x, const Order& ord) {
  if (ord.name == "fro") return vector_norm(x, 2, {-2, -1});
  if (ord.name == "nuc") return sum(svdvals(x), -1);
  const double size = std::abs(ord.power);
  check(ord.name.empty() && (size == 1 || size == 2 || std::isinf(size)),
        "norm: a matrix has the orders 'fro', 'nuc', and plus or minus 1, 2 and infinity");
  const Tensor candidates = size == 2 ? svdvals(x) : vector_norm(x, 1, size == 1 ? -2 : -1);
  return ord.power > 0 ? max(candidates, -1) : min(candidates, -1);
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functions, "vecdot", "x1, x2, *, axis=-1", vecdot, "Sums conj(x1) * x2 along an axis.");
  publish(Section::linalg, "vector_norm", "x, ord=2, axis=None, keepdims=False", vector_norm,
          "The norm of the elements along axes: by default all.");
  const auto of_matrix = +[](const Tensor& x, const std::optional<Order>& ord, bool keepdims) {
    return matrix_norm(x, ord.value_or("fro"), keepdims);
  };
  publish(Section::linalg, "matrix_norm", "x, ord='fro', *, keepdims=False", of_matrix, "The norm of each matrix.");
  publish(Section::linalg, "norm", "x, ord=None, axis=None, keepdims=False", norm,
          "The norm of vectors along one axis, or of matrices on two.");
}

}  // namespace

Tensor vector_norm(const Tensor& x, double ord, const Axes& axes, bool keepdims) {
  const DType dtype = promote_weak(x.dtype(), float32);
  const Tensor wide = x.astype(compute_dtype(dtype));
  const Tensor result = detail::named_after("norm", [&] {
    if (ord == 2) return flat_power(sum(square(is_complex(dtype) ? abs(wide) : wide), axes, keepdims), 0.5);
    if (ord == 1) return sum(abs(wide), axes, keepdims);
    if (ord == 0) return count_nonzero(wide, axes, keepdims);
    if (std::isinf(ord)) return ord > 0 ? max(abs(wide), axes, keepdims) : min(abs(wide), axes, keepdims);
    return flat_power(sum(flat_power(abs(wide), ord), axes, keepdims), 1 / ord);
  });
  return result.astype(real_dtype(dtype));
}

Tensor matrix_norm(const Tensor& x, const Order& ord, bool keepdims) { return norm(x, ord, Ints{-2, -1}, keepdims); }

Tensor norm(const Tensor& x, const std::optional<Order>& ord, const std::optional<Ints>& axes, bool keepdims) {
  const Ints along = detail::normalize_axes("norm", axes.value_or(detail::axis_range(0, x.ndim())), x.ndim());
  if (!ord) return vector_norm(x, 2, along, keepdims);
  if (along.size() == 1 && ord->name.empty()) return vector_norm(x, ord->power, along, keepdims);
  check(along.size() == 2, "norm: this order is for {}, and not for axes {}; see vector_norm",
        ord->name.empty() ? "one axis or two" : "two axes", along);
  const Tensor norms = norm_of_matrices(moveaxis(x, along, {-2, -1}), *ord);
  return keepdims ? expand_dims(norms, along) : norms;
}

}  // namespace linalg
}  // namespace brim
