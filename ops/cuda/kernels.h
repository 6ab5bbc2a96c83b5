#pragma once

#include <algorithm>

#include "brim/framework/cuda_driver.h"

namespace brim::detail::cuda {

inline constexpr int64_t block_threads = 256;

/// The kernel that `source` defines after the prelude. Each source is compiled once in a process.
Function kernel_for(const std::string& source);

/// Every kernel strides over its work, so the grid need only be large enough to fill a GPU.
inline void launch_blocks(Function kernel, int64_t blocks, const void* argument) {
  if (blocks > 0) launch(kernel, std::min(blocks, int64_t{1} << 14U), block_threads, argument);
}

}  // namespace brim::detail::cuda
