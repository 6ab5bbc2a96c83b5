// Stands for machine_code.cpp on processors other than x86-64, where the tile kernels run every program.

#include "brim/backends/cpu/engine/machine_code.h"

namespace brim::detail::cpu {

bool MachineCode::covers(const Program& /*program*/, const Instruction& /*instruction*/) { return false; }

std::shared_ptr<const MachineCode> MachineCode::compile(const Program& /*program*/,
                                                        const SmallVector<bool, 32>& /*is_number*/) {
  return nullptr;
}

}  // namespace brim::detail::cpu
