#pragma once

#include "brim/framework/tensor.h"

namespace brim {

struct TopK {
  Tensor values, indices;
};

/// The `k` largest or smallest elements along `axis`, the most extreme first, and their int64 positions.
/// NaN counts as the largest number, and of equal elements the earlier comes first.
TopK topk(const Tensor& x, const Dim& k, int64_t axis = -1, bool largest = true);

namespace detail {
Tensor topk_indices(const Tensor& x, const Dim& k, int64_t axis, bool largest);
}

}  // namespace brim
