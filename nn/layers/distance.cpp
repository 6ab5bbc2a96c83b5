#include "brim/nn/layers/distance.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/linalg.h"
#include "brim/ops/named_after.h"
#include "brim/ops/reduce.h"

namespace brim::nn {

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  return detail::named_after("normalize", [&] {
    return detail::in_full_precision(x, [&](const Tensor& wide) {
      return wide / clip(linalg::vector_norm(wide, options.p, options.dim, true), options.eps, {});
    });
  });
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options) {
  return detail::named_after("cosine_similarity", [&] {
    const Shape shape = (x1 == x2).shape();
    const DType dtype = promote_weak(promote_types(x1.dtype(), x2.dtype()), float32);
    const auto unit = [&](const Tensor& x) {
      return normalize(broadcast_to(x.astype(compute_dtype(dtype)), shape), {2, options.dim, options.eps});
    };
    return sum(unit(x1) * unit(x2), options.dim).astype(dtype);
  });
}

Tensor one_hot(const Tensor& labels, const Dim& num_classes) {
  check<TypeError>(is_integer(labels.dtype()), "one_hot: the labels must be integers, but are {}", labels.dtype());
  const detail::TracerScope scope(labels);
  const Tensor given = labels.astype(int64);
  const Dim count =
      num_classes.hint() == -1 ? Dim(detail::named_after("one_hot", [&] { return max(given); })) + 1 : num_classes;
  const Tensor safe =
      detail::checked(given, (given >= 0) & (given < count), "one_hot: a label is negative, or not below num_classes");
  return (expand_dims(safe, -1) == arange(count, int64, labels.device())).astype(int64);
}

BRIM_AT_STARTUP {
  using namespace detail;
  publish(Section::functional, "normalize", "input",
          static_cast<Tensor (*)(const Tensor&, const NormalizeOptions&)>(normalize),
          "Each vector along `dim` over its length.");
  publish(Section::functional, "cosine_similarity", "x1, x2", cosine_similarity,
          "The cosine of the angle between vectors along `dim`.");
  publish(Section::functional, "one_hot", "tensor, num_classes=-1", one_hot,
          "1 at each label on a new last axis, and 0 elsewhere.");
}

}  // namespace brim::nn
