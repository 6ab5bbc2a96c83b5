#pragma once

#include "brim/ops/kernels.h"

namespace brim::detail::cuda {

/// Room for what the gradient needs to know of each query.
Array statistics_for(const Array& result);

/// `kernels::attention`, which also fills `statistics` unless that is null.
void attend(Arrays inputs, const Array& result, const Array* statistics, const AttentionKind& kind);
/// `kernels::attention_gradient`, with what `attend` gave.
void attend_backward(const Array& grad, Arrays inputs, const Array& result, const Array& statistics, Arrays outputs,
                     const AttentionKind& kind);

}  // namespace brim::detail::cuda
