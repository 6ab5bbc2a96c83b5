#include "brim/nn/layers/dropout.h"

#include "brim/nn/layers/publish.h"
#include "brim/ops/random.h"

namespace brim::nn {
namespace {

void require_probability(double p) { check(p >= 0 && p <= 1, "dropout: p must be between 0 and 1, but is {}", p); }

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) {
  require_probability(p);
  if (!training || p == 0) return x.value();
  check<TypeError>(is_inexact(x.dtype()), "dropout: the input must be floating or complex, but is {}", x.dtype());
  const detail::TracerScope scope(x);
  return detail::drop(x, detail::numbers_of(detail::draw_by_rank(x.device()), x.shape()), p);
}

Dropout::Dropout(double p) : p_(p) { require_probability(p); }

std::string Dropout::extra_repr() const { return text("p={}", p_.get()); }

BRIM_AT_STARTUP {
  using namespace detail;
  constexpr auto doc = "In training, zeroes each element with probability `p`, and scales the others by 1 / (1 - p).";
  publish(Section::functional, "dropout", "input, p=0.5, training=True, inplace=False", dropout, doc);
  publish_layer<Dropout, double>("Dropout", "p=0.5, inplace=False", doc);
}

}  // namespace brim::nn
