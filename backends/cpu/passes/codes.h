#pragma once

#include "brim/graph/passes/rewriter.h"

// A quantized model multiplies floats that are 8-bit codes less a zero point. These find the codes behind them, and
// give undefined tensors if there are none.
namespace brim::detail::cpu {

/// The codes and their one zero point, both as uint8.
std::pair<Tensor, Tensor> unsigned_codes(Rewriter& graph, ValueId id);
/// The differences as int8, if they are constant and fit.
Tensor signed_codes(Rewriter& graph, ValueId id);

}  // namespace brim::detail::cpu
