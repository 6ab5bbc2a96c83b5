#pragma once

#include "brim/ops/program.h"

namespace brim::detail::cuda {

/// The kernel takes sizes as arguments, so one compilation serves every shape.
void run_program(const Program& program, Arrays inputs, Arrays outputs);
/// The kernel has the sizes built in, if they are large enough for that to matter.
Kernel prepare_program(const Program& program, Arrays inputs, Arrays outputs);

}  // namespace brim::detail::cuda
