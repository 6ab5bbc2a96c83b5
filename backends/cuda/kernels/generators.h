#pragma once

#include "brim/framework/array.h"

// Kernels that compute each element from its position. Their outputs are dense and row-major.

namespace brim::detail::cuda {

void arange(int64_t start, int64_t step, const Array& output);
/// The same bits as on the CPU. `state` holds the seed and the draw.
void fill_uniform(const Array& state, const Array& output);

}  // namespace brim::detail::cuda
