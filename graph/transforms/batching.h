#pragma once

#include "brim/framework/op.h"

namespace brim::detail {

/// One call for each sample of a batch. An input that `is_batched` has the samples along one more axis, its first.
struct BatchedCall {
  const Op& op;
  Tensors inputs;
  std::vector<bool> is_batched;
  Dim batch;
};

/// The results of all the calls, batched in the same way. An operator with no rule runs in a loop over the samples.
Tensors call_batched(BatchedCall call);

/// `x` for each sample, without a copy.
Tensor for_each_sample(const Tensor& x, const Dim& batch);

}  // namespace brim::detail
