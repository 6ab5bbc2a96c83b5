#pragma once

#include <span>
#include <vector>

#include "brim/ops/program.h"

namespace brim::detail::cuda {

/// How a thread reaches its `width` neighbouring positions in one array.
enum class Access : uint8_t {
  packed,    // adjacent and aligned
  repeated,  // all the same element
  strided,
  by_value,  // the array's one element is an argument
};

/// All that a kernel's source depends on, apart from its program.
struct Signature {
  size_t kept_rank = 1;
  size_t reduced_rank = 0;  // 0 unless the program reduces
  int64_t width = 1;        // how many positions of the innermost axis a thread takes at once
  bool reduces_innermost = false;
  bool is_one_block = false;  // the source is a function for one block, and no kernel
  int64_t reach = 0;
  std::vector<Access> accesses;  // of the inputs, then the outputs
  std::vector<DType> outputs;
  std::span<const int64_t> built_in_layout;  // if empty, the layout is an argument
};

/// How a kernel shares out its positions, counted in groups of `width`. In a reduction, `lanes` threads of a block
/// work on each result.
struct Schedule {
  int64_t kept = 1;       // how many positions the kept axes have
  int64_t reduced = 1;    // and the reduced ones
  int64_t lanes = 1;      // a power of two
  int64_t lane_step = 1;  // from one lane's thread to the next
  int64_t chunk = 1;      // how many reduced positions go into one partial result
  int64_t groups = 1;     // how many blocks cover the kept positions
  int64_t splits = 1;     // how many chunks cover the reduced ones
};

/// The kernel, without the prelude. Its parameter is the layout, and then a slot for each input, output and constant.
/// The layout is the Schedule, the nest with its kept axes first, and each array's stride on the innermost axis.
std::string print_kernel(const Program& program, const Signature& signature);

}  // namespace brim::detail::cuda
