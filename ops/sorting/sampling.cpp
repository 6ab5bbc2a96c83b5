// Draws whose chances a tensor gives.

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/named_after.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/sort.h"
#include "brim/ops/topk.h"

namespace brim {

Tensor bernoulli(const Tensor& probabilities) {
  const Tensor& p = probabilities;
  check<TypeError>(is_floating(p.dtype()), "bernoulli: the probabilities must be floating, and are {}", p.dtype());
  const Tensor drawn = rand(p.shape(), compute_dtype(p.dtype()), p.device()) < p;
  return detail::checked(drawn, (p >= 0) & (p <= 1), "bernoulli: a probability is not between 0 and 1")
      .astype(p.dtype());
}

Tensor multinomial(const Tensor& weights, const Dim& count, bool replacement) {
  check<TypeError>(is_floating(weights.dtype()) && weights.ndim() > 0,
                   "multinomial: the weights must be floating and have an axis, and are {}", detail::array_of(weights));
  const detail::TracerScope scope(weights);
  const Tensor given = weights.detach().astype(float64);
  const Tensor is_valid =
      all(isfinite(given) & (given >= 0), -1) & (sum(given > 0, -1) >= (replacement ? Dim(1) : count));
  const Tensor chances =
      detail::checked(given, is_valid,
                      replacement ? "multinomial: a weight is negative or not finite, or all are 0"
                                  : "multinomial: a weight is negative or not finite, or too few are "
                                    "above 0 to draw without replacement");
  Shape shape = weights.shape();
  return detail::named_after("multinomial", [&] {
    // Each element waits for an exponential time at the rate of its weight, and the first to come are drawn.
    if (!replacement) {
      const Tensor waits = -log1p(-rand(shape, float64, weights.device()));
      return detail::topk_indices(where(chances > 0, chances / waits, -1), count, -1, true);
    }
    shape.back() = count;
    const Tensor ends = cumsum(chances, -1);
    return searchsorted(ends / slice(ends, -1, -1), rand(shape, float64, weights.device()), Side::right);
  });
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functions, "bernoulli", "input", bernoulli, "1 with each of these probabilities, and otherwise 0.");
  publish(Section::functions, "multinomial", "input, num_samples, replacement=False", multinomial,
          "Positions on the last axis, drawn in proportion to the weights there.");
}

}  // namespace brim
