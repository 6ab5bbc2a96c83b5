#pragma once

#include "brim/framework/array.h"

namespace brim::detail::cpu {

/// Attention in float32, from a query, a key, a value and perhaps a mask, none of them empty. Keys and values that have
/// fewer heads than the output are shared among neighbouring ones. The result does not depend on the thread count.
void attention(Arrays inputs, const Array& output, float scale, bool causal);

}  // namespace brim::detail::cpu
