#pragma once

#include "brim/backends/cpu/kernels/indexing.h"

// As their namesakes in ops/cpu/, but an index out of range is passed over, and reported by the next wait for the GPU.

namespace brim::detail::cuda {

using cpu::IndexedAxis;

void take_along_axis(const IndexedAxis& along, const Array& x, const Array& indices, const Array& output);
/// Each element adds its updates in the order in which they are listed.
void scatter_add(const IndexedAxis& along, const Array& x, const Array& indices, const Array& updates,
                 const Array& output);
void last_writers(const Array& positions, const Array& output);

}  // namespace brim::detail::cuda
