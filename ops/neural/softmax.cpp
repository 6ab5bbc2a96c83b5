#include "brim/ops/softmax.h"

#include "brim/framework/util/check.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/reduce.h"

namespace brim {
namespace detail {
namespace {

/// The last step of a softmax: from its input, the maximum, and the sum of the exponentials or its logarithm.
struct SoftmaxResult {
  static constexpr std::string_view name = "softmax_result";
  static constexpr Traits traits{.min_inputs = 3, .has_gradient = false};

  int64_t axis;
  bool is_log;

  Attributes attributes() { return {{"axis", &axis}, {"log", &is_log}}; }
  static Outputs infer(Arrays inputs) { return {broadcast_layout(name, inputs, inputs[0].dtype)}; }

  void program(Arrays inputs, Program& program) const {
    const DType compute = inputs[1].dtype;
    const Term x = program.load(0, inputs[0].dtype).cast(compute);
    const Term value = x - program.load(1, compute);
    const Term divisor = program.load(2, compute);
    program.store((is_log ? value - divisor : value.with(Opcode::exp) / divisor).cast(inputs[0].dtype));
  }

  Capabilities capabilities(Arrays /*inputs*/) const {
    return is_log ? Capabilities{.log_softmax_axis = axis} : Capabilities{.softmax_axis = axis};
  }
};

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

    Program greatest;
    greatest.reduce(Opcode::maximum, load(greatest));
    const Tensor peak = evaluate(greatest, {x}, axes)[0];

    Program summing;
    const Term value = load(summing);
    const Term distance = value - summing.load(1, compute);  // so that no exponential overflows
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
    return Tensors{call(SoftmaxResult{axes[0], Log}, {x, peak, Log ? log1p(sums[0] + (sums[1] - 1)) : sums[0]})};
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
