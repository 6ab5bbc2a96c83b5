#include "brim/ops/softmax.h"

#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/reduce.h"

namespace brim {
namespace detail {
namespace {

template <bool Log>
struct Softmax {
  static constexpr std::string_view name = Log ? "log_softmax" : "softmax";
  static constexpr Traits traits{.keeps = Keeps::outputs};

  int64_t axis = -1;

  Attributes attributes() { return {{"axis", &axis}}; }

  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(is_floating(x.dtype), "{}: the input is {}, and must be floating", name, x.dtype);
    normalize_axis(name, axis, x.rank());
    return {dense_like(name, x, x.dtype, x.sizes)};
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensor& x = inputs[0];
    if (x.numel() == 0) return Tensors{x};  // an empty axis has no maximum
    const Ints axes{normalize_axis(name, axis, x.ndim())};
    const DType compute = compute_dtype(x.dtype());
    const auto load = [&](Program& program) { return program.load(0, x.dtype()).cast(compute); };
    // Less its maximum, no exponential overflows.
    const auto shifted = [&](Program& program) {
      const Term value = load(program);
      return value - program.load(1, compute);
    };

    Program greatest;
    greatest.reduce(Opcode::maximum, load(greatest));
    const Tensor peak = evaluate(greatest, {x}, axes)[0];

    Program summing;
    const Term distance = shifted(summing);
    const Term power = distance.with(Opcode::exp);
    if constexpr (Log) {
      // Added to the maximum's own 1, the small terms that make up a small loss would be rounded away.
      const Term is_peak = distance.with(Opcode::equal, distance.constant(0));
      summing.reduce(Opcode::add, is_peak.select(power.constant(0), power));
      summing.reduce(Opcode::add, is_peak.cast(compute));
    } else {
      summing.reduce(Opcode::add, power);
    }
    const Tensors sums = evaluate(summing, {x, peak}, axes);

    Program scaling;
    const Term value = shifted(scaling);
    const Term divisor = scaling.load(2, compute);
    scaling.store((Log ? value - divisor : value.with(Opcode::exp) / divisor).cast(x.dtype()));
    return evaluate(scaling, {x, peak, Log ? log1p(sums[0] + (sums[1] - 1)) : sums[0]});
  }

  Tensors gradient(const Backward& backward) const {
    const DType compute = compute_dtype(backward.dtype());
    const Tensor grad = backward.grad().astype(compute);
    const Tensor y = backward.output().astype(compute);
    // A row that is all masked is NaN. If its result is masked in turn, its gradient is 0.
    if constexpr (Log) return {grad - masked_multiply(exp(y), sum(grad, axis, true))};
    return {masked_multiply(y, grad - sum(masked_multiply(grad, y), axis, true))};
  }
};

BRIM_AT_STARTUP { register_ops<Softmax<false>, Softmax<true>>(); }

}  // namespace
}  // namespace detail

Tensor softmax(const Tensor& x, int64_t axis) { return detail::call(detail::Softmax<false>{axis}, {x}); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return detail::call(detail::Softmax<true>{axis}, {x}); }

}  // namespace brim
