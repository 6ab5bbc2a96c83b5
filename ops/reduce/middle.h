#pragma once

#include "brim/framework/tensor.h"

namespace brim::detail {

/// The elements that sorting would put in the middle of each line along `axis`: one of an odd number, two of an even
/// number, and none of none. Their mean is the median. A line with a NaN gives NaN.
Tensor middle(const Tensor& x, int64_t axis);

/// Shares `grad`, which has size 1 along `axis`, equally among the elements of `x` that are `chosen` or NaN.
Tensor share_among_ties(const Tensor& grad, const Tensor& x, const Tensor& chosen, int64_t axis);

}  // namespace brim::detail
