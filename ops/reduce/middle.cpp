#include "brim/ops/reduce/middle.h"

#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/kernels.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

struct Middle {
  static constexpr std::string_view name = "middle";
  static constexpr Traits traits{.keeps = Keeps::everything};
  int64_t axis = 0;

  Attributes attributes() { return {{"axis", &axis}}; }

  Outputs infer(Arrays inputs) const {
    Ints sizes = inputs[0].sizes;
    int64_t& size = sizes[normalize_axis(name, axis, inputs[0].rank())];
    if (size > 0) size = 2 - size % 2;
    return {dense_like(name, inputs[0], inputs[0].dtype, sizes)};
  }

  void run(Arrays inputs, Arrays outputs) const {
    kernels::middle[outputs[0].device](inputs[0], outputs[0], normalize_axis(name, axis, inputs[0].rank()));
  }

  /// A single middle element is both the first and the last, and gets half of its gradient as each.
  Tensors gradient(const Backward& b) const {
    const Dim count = b.grad().size(axis);
    const Tensor grad = b.grad().astype(compute_dtype(b.dtype())) * count / 2;
    const auto part = [&](const Dim& start) {
      return share_among_ties(slice(grad, axis, start, start + 1), b.input(), slice(b.output(), axis, start, start + 1),
                              axis);
    };
    return {part(0) + part(count - 1)};
  }
};

BRIM_AT_STARTUP { register_ops<Middle>(); }

}  // namespace

Tensor middle(const Tensor& x, int64_t axis) { return call(Middle{axis}, {x}); }

Tensor share_among_ties(const Tensor& grad, const Tensor& x, const Tensor& chosen, int64_t axis) {
  const Tensor ties = (x == chosen) | isnan(x);
  return where(ties, grad / sum(ties, axis, true).astype(real_dtype(grad.dtype())), 0);
}

}  // namespace brim::detail
