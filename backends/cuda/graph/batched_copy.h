#pragma once

#include <cstddef>
#include <cstdint>

namespace brim::detail::cuda {

/// One of the copies that a single kernel makes. They share out the work in pieces.
struct Copy {
  static constexpr int64_t piece_bytes = 16384;

  std::byte* to;
  const std::byte* from;
  int64_t bytes;
  int64_t first_piece;  // how many the copies before it have
};

/// The list is on the GPU, and is read when the kernel runs. So one recorded launch serves any addresses.
void copy_batch(const Copy* copies, int64_t count, int64_t pieces);

}  // namespace brim::detail::cuda
