#pragma once

#include "brim/ops/program.h"

namespace brim::detail::cuda {

/// Upper bounds on what a program is made of.
struct ProgramSize {
  int64_t arrays = 0;
  int64_t instructions = 0;
  int64_t reduced_bytes = 0;  // of one running total for each reduction

  friend ProgramSize operator+(const ProgramSize& a, const ProgramSize& b) {
    return {a.arrays + b.arrays, a.instructions + b.instructions, a.reduced_bytes + b.reduced_bytes};
  }
};

ProgramSize size_of(const Program& program);
/// Whether such a program over this shape stays within the GPU's shared memory and its room for parameters.
bool fits(const ProgramSize& size, const Ints& sizes);

/// The kernel takes sizes as arguments, so one compilation serves every shape.
void run_program(const Program& program, Arrays inputs, Arrays outputs);
/// The kernel has the sizes built in, if they are large enough for that to matter.
Kernel prepare_program(const Program& program, Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cuda
