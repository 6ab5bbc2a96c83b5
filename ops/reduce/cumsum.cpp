// Running sums and products, and the differences that undo sums.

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

struct Cumprod {
  static constexpr std::string_view name = "cumprod";
  static constexpr Traits traits{.keeps = Keeps::inputs};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }
  Outputs infer(Arrays inputs) const {
    normalize_axis(name, axis, inputs[0].rank());
    return {dense_like(name, inputs[0], sum_dtype(inputs[0].dtype), inputs[0].sizes)};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const { return through_cpu(*this, inputs); }
  void run(Arrays inputs, Arrays outputs) const {
    kernels::cumprod[outputs[0].device](inputs[0], normalize_axis(name, axis, inputs[0].rank()), outputs[0]);
  }
  /// A factor's gradient is that of the later products over the factor. A zero cannot divide, so it is taken out of
  /// the products, and the first two come back as factors of their own, which keeps the second derivative right too.
  Tensors gradient(const Backward& b) const {
    const Tensor x = conj(b.input().astype(b.grad().dtype()));
    const Tensor is_zero = x == 0;
    const Tensor zeros_so_far = cumsum(is_zero, axis);
    const Tensor factors = where(is_zero, 1, x);
    const Tensor terms = b.grad() * where(zeros_so_far > 2, 0, cumprod(factors, axis));
    const auto is_nth = [&](int n) { return is_zero & (zeros_so_far == n); };
    const auto nth = [&](int n) { return where(zeros_so_far < n, 1, sum(where(is_nth(n), x, 0), axis, true)); };
    const auto later = [&](const Tensor& each) { return flip(cumsum(flip(each, axis), axis), axis); };
    const Tensor first = nth(1);
    const Tensor second = nth(2);
    return {where(is_nth(1), later(terms * second),
                  where(is_nth(2), later(terms * first), later(terms * first * second) / factors))};
  }
};

BRIM_AT_STARTUP { register_ops<Cumsum, Cumprod>(); }

}  // namespace

Tensor cumsum(const Tensor& x, std::optional<int64_t> axis) {
  const Tensor sums = call(Cumsum{axis.value_or(0)}, {axis && x.ndim() > 0 ? x : flatten(x)});
  return is_half(x.dtype()) ? sums.astype(x.dtype()) : sums;
}

Tensor cumprod(const Tensor& x, std::optional<int64_t> axis) {
  const Tensor products = call(Cumprod{axis.value_or(0)}, {axis && x.ndim() > 0 ? x : flatten(x)});
  return is_half(x.dtype()) ? products.astype(x.dtype()) : products;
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
