#include "brim/ops/sort.h"

#include "brim/framework/catalog.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/named_after.h"
#include "brim/ops/reduce.h"
#include "brim/ops/reduce/middle.h"
#include "brim/ops/shape.h"
#include "brim/ops/topk.h"

namespace brim {
namespace {

using namespace detail;

/// The values alone sort several times as fast as their positions.
struct Sort {
  static constexpr std::string_view name = "sort";
  static constexpr Traits traits{.keeps = Keeps::inputs};
  int64_t axis = -1;

  Attributes attributes() { return {{"axis", &axis}}; }
  Outputs infer(Arrays inputs) const {
    const Array& x = inputs[0];
    check<TypeError>(!is_complex(x.dtype), "sort: the input is {}, and must be real", x.dtype);
    normalize_axis(name, axis, x.rank());
    return {dense_like(name, x, x.dtype, x.sizes)};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    if (kernels::sort.has(inputs[0].device())) return {};
    return Tensors{take_along_axis(inputs[0], argsort(inputs[0], axis), axis)};
  }
  void run(Arrays inputs, Arrays outputs) const {
    if (outputs[0].count() == 0) return;
    kernels::sort[outputs[0].device](inputs[0], outputs[0], normalize_axis(name, axis, inputs[0].rank()));
  }
  Tensors gradient(const Backward& b) const {
    const Tensor nothing = broadcast_zeros(b.shape(), b.grad().dtype(), b.grad().device());
    return {scatter_add(nothing, argsort(b.input(), axis), b.grad(), axis)};
  }
};

BRIM_AT_STARTUP {
  register_ops<Sort>();
  publish(Section::functions, "sort", "a, axis=-1, *, descending=False", sort,
          "The elements in order, with NaN largest.");
  publish(Section::functions, "argsort", "a, axis=-1, *, descending=False", argsort,
          "The positions that put the elements in order. Equal ones keep theirs.");
  publish(Section::functions, "median", "a, axis=None, *, keepdims=False", median,
          "The middle element, or the mean of the two.");
}

}  // namespace

Tensor sort(const Tensor& x, std::optional<int64_t> axis, bool descending) {
  const int64_t along = axis.value_or(0);
  const Tensor source = axis ? x : flatten(x);
  // Flipped first, so that among equals each gradient goes to the element that `argsort` names.
  if (descending) return flip(call(Sort{along}, {flip(source, along)}), along);
  return call(Sort{along}, {source});
}

Tensor argsort(const Tensor& x, std::optional<int64_t> axis, bool descending) {
  const TracerScope scope(x);
  return named_after("argsort", [&] {
    const Tensor source = axis ? x : flatten(x);
    return topk_indices(source, source.size(axis.value_or(0)), axis.value_or(0), descending);
  });
}

Tensor median(const Tensor& x, const Axes& axes, bool keepdims) {
  check<TypeError>(!is_complex(x.dtype()), "median: the input is {}, and must be real", x.dtype());
  const TracerScope scope(x);
  const Ints reduced = axes.resolve("median", x.ndim());
  Shape lines = x.shape();
  Shape kept = lines;
  for (size_t i = reduced.size(); i-- > 0;) {
    kept[reduced[i]] = 1;
    lines.erase_at(reduced[i]);
  }
  const Ints last = axis_range(static_cast<int>(lines.size()), x.ndim());
  lines.push_back(count_along(x.shape(), reduced));
  const Tensor middles = middle(reshape(moveaxis(x, reduced, last), lines), -1);
  // In double precision, the sum of two large numbers does not overflow.
  const Tensor result = mean(middles.astype(float64), -1).astype(is_floating(x.dtype()) ? x.dtype() : float32);
  return keepdims ? reshape(result, kept) : result;
}

}  // namespace brim
