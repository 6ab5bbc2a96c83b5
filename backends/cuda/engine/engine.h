#pragma once

#include <functional>

#include "brim/backends/cuda/engine/launch.h"
#include "brim/ops/program.h"

namespace brim::detail::cuda {

/// A program as a function that one block runs by itself, with its sizes built in.
struct BlockProgram {
  /// It defines `Arguments`, whose first `slots` are the inputs and the outputs, and `run_block`, which takes them.
  std::string source;
  std::function<void(Words& words, Arrays inputs, Arrays outputs)> add_arguments;
};

/// For arrays whose addresses are at least as well aligned as these.
BlockProgram block_program(const Program& program, Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cuda
