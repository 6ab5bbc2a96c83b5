#pragma once

#include <vector>

#include "brim/ops/program.h"

namespace brim::detail::cuda {

/// All that a kernel's source depends on, apart from its program. Sizes, strides and constants are arguments.
struct Signature {
  size_t kept_rank = 1;
  size_t reduced_rank = 0;     // 0 unless the program reduces
  std::vector<bool> by_value;  // of each input: its one element is an argument
  std::vector<DType> outputs;
};

/// How a kernel shares out its positions. In a reduction, `lanes` threads of a block work on each result.
struct Schedule {
  int64_t kept = 1;       // how many positions the kept axes have
  int64_t reduced = 1;    // and the reduced ones
  int64_t lanes = 1;      // a power of two
  int64_t lane_step = 1;  // from one lane's thread to the next
  int64_t chunk = 1;      // how many reduced positions go into one partial result
  int64_t groups = 1;     // how many blocks cover the kept positions
  int64_t splits = 1;     // how many chunks cover the reduced ones
};

/// The kernel, without the prelude. Its parameter is made of 64-bit words: the Schedule; the sizes, kept axes first;
/// the strides of each input and output; and two words for each input, output and constant, in that order.
std::string print_kernel(const Program& program, const Signature& signature);

}  // namespace brim::detail::cuda
