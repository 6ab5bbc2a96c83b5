#pragma once

#include <cstdint>
#include <vector>

namespace brim::detail {

/// A buffer that is needed from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;  // multiples of 64
  int64_t bytes = 0;
};

/// Gives each buffer the smallest gap that holds it. `buffers` are in the order of their first steps.
ArenaLayout plan_memory(const std::vector<Lifetime>& buffers);

}  // namespace brim::detail
