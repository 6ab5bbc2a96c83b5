#include "brim/nn/layers/dropout.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/random.h"

namespace brim::nn {
namespace {

void require_probability(double p) { check(p >= 0 && p <= 1, "dropout: p must be between 0 and 1, but is {}", p); }

/// The elements along the last `tied` axes share one draw.
Tensor drop_together(const Tensor& x, double p, bool training, int tied) {
  require_probability(p);
  if (!training || p == 0) return x.value();
  check<TypeError>(is_inexact(x.dtype()), "dropout: the input must be floating or complex, but is {}", x.dtype());
  const detail::TracerScope scope(x);
  Shape shape = x.shape();
  std::fill(shape.end() - tied, shape.end(), 1);
  return detail::drop(x, detail::numbers_of(detail::draw_by_rank(x.device()), shape), p);
}

Tensor drop_channels(int rank, const Tensor& x, double p, bool training) {
  const bool has_batch = detail::has_batch_axis(detail::with_rank("dropout", rank), x, rank);
  // PyTorch's two-dimensional one takes three axes for a batch of sequences.
  return drop_together(x, p, training, rank == 2 && !has_batch ? 1 : rank);
}

}  // namespace

Tensor dropout(const Tensor& x, double p, bool training) { return drop_together(x, p, training, 0); }
Tensor dropout1d(const Tensor& x, double p, bool training) { return drop_channels(1, x, p, training); }
Tensor dropout2d(const Tensor& x, double p, bool training) { return drop_channels(2, x, p, training); }
Tensor dropout3d(const Tensor& x, double p, bool training) { return drop_channels(3, x, p, training); }

Dropout::Dropout(double p) : p_(p) { require_probability(p); }

std::string Dropout::extra_repr() const { return text("p={}", p_.get()); }

BRIM_AT_STARTUP {
  using namespace detail;
  constexpr auto doc = "In training, zeroes each element with probability `p`, and scales the others by 1 / (1 - p).";
  publish(Section::functional, "dropout", "input, p=0.5, training=True, inplace=False", dropout, doc);
  publish_layer<Dropout, double>("Dropout", "p=0.5, inplace=False", doc);
  constexpr auto by_channel = "`dropout` of whole channels, over ({}).";
  publish_ranks("dropout", "input, p=0.5, training=True, inplace=False", std::array{dropout1d, dropout2d, dropout3d},
                by_channel);
  publish_ranks<DropoutNd, double>("Dropout", "p=0.5, inplace=False", by_channel);
}

}  // namespace brim::nn
