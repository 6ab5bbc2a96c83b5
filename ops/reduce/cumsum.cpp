// Running sums, and the differences that undo them.

#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim {
namespace {

using namespace detail;

/// Half types give float32, as in a sum.
struct Cumsum {
  static constexpr std::string_view name = "cumsum";
  static constexpr Traits traits{};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Outputs infer(Arrays inputs) const {
    normalize_axis(name, axis, inputs[0].rank());
    return {dense_like(name, inputs[0], sum_dtype(inputs[0].dtype), inputs[0].sizes)};
  }
  void run(Arrays inputs, Arrays outputs) const {
    kernels::cumsum[outputs[0].device](inputs[0], normalize_axis(name, axis, inputs[0].rank()), outputs[0]);
  }
  Tensors gradient(const Backward& b) const { return {flip(cumsum(flip(b.grad(), axis), axis), axis)}; }
};

BRIM_AT_STARTUP { register_ops<Cumsum>(); }

}  // namespace

Tensor cumsum(const Tensor& x, std::optional<int64_t> axis) {
  const Tensor sums = call(Cumsum{axis.value_or(0)}, {axis && x.ndim() > 0 ? x : flatten(x)});
  return is_half(x.dtype()) ? sums.astype(x.dtype()) : sums;
}

Tensor diff(const Tensor& x, int64_t n, int64_t axis) {
  check(n >= 0, "diff: the order is {} and must not be negative", n);
  Tensor result = x.value();
  if (n > 0) normalize_axis("diff", axis, x.ndim());
  for (int64_t i = 0; i < n; ++i) {
    const Tensor later = slice(result, axis, 1);
    const Tensor earlier = slice(result, axis, 0, -1);
    result = x.dtype() == bool_ ? later != earlier : later - earlier;
  }
  return result;
}

}  // namespace brim
