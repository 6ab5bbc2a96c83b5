// Losses that draw vectors together, or push them apart.

#include "brim/nn/losses/loss_support.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/linalg.h"

namespace brim::nn {

Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossOptions& options) {
  check(target.ndim() <= 1 && input1.ndim() == target.ndim() + 1 && input2.ndim() == input1.ndim(),
        "cosine_embedding_loss: takes two (batch, size) and a (batch), and not shapes {}, {} and {}",
        detail::size_hints(input1), detail::size_hints(input2), detail::size_hints(target));
  const Tensor a = detail::widened(input1);
  const Tensor b = detail::widened(input2);
  const Tensor cosine = sum(a * b, -1) / sqrt((sum(square(a), -1) + 1e-12) * (sum(square(b), -1) + 1e-12));
  const Tensor is_alike =
      detail::checked(target == 1, abs(target) == 1, "cosine_embedding_loss: a target is neither 1 nor -1");
  const Tensor losses = where(is_alike, 1 - cosine, clip(cosine - options.margin, 0, {}));
  return detail::reduce_losses(losses, options.reduction).astype(detail::loss_dtype(input1.dtype()));
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options) {
  check(options.margin > 0, "triplet_margin_loss: margin must be above 0, but is {}", options.margin);
  check(anchor.ndim() > 0 && positive.ndim() == anchor.ndim() && negative.ndim() == anchor.ndim(),
        "triplet_margin_loss: the inputs must have one rank of at least 1, but have shapes {}, {} and {}",
        detail::size_hints(anchor), detail::size_hints(positive), detail::size_hints(negative));
  const auto distance = [&](const Tensor& a, const Tensor& b) {
    return linalg::vector_norm(detail::widened(a) - b + options.eps, options.p, -1);
  };
  const Tensor far =
      options.swap ? minimum(distance(anchor, negative), distance(positive, negative)) : distance(anchor, negative);
  const Tensor losses = clip(options.margin + distance(anchor, positive) - far, 0, {});
  return detail::reduce_losses(losses, options.reduction).astype(detail::loss_dtype(anchor.dtype()));
}

template class Loss<CosineEmbeddingLossOptions, cosine_embedding_loss>;
template class Loss<TripletMarginLossOptions, triplet_margin_loss>;

BRIM_AT_STARTUP {
  using detail::publish_loss;
  publish_loss<CosineEmbeddingLoss, CosineEmbeddingLossOptions>(
      "CosineEmbeddingLoss", "cosine_embedding_loss", cosine_embedding_loss, "input1, input2, target", "margin, *",
      "For a target of 1, one less the cosine of two vectors. For -1, by how much it is above `margin`.");
  publish_loss<TripletMarginLoss, TripletMarginLossOptions>(
      "TripletMarginLoss", "triplet_margin_loss", triplet_margin_loss, "anchor, positive, negative", "swap, *",
      "By how much the positive fails to be nearer to the anchor than the negative is, by `margin`.");
}

}  // namespace brim::nn
