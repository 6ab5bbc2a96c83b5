#pragma once

#include <vector>

#include "brim/backends/cpu/engine/machine_code.h"
#include "brim/backends/cpu/matmul/panel.h"

namespace brim::detail::cpu {

/// A program of one input and one result, which a convolution applies to each block of its output while that is in the
/// cache.
class Activation {
 public:
  /// Null unless the program is of that sort, keeps the dtype, and can be machine code.
  static std::shared_ptr<const Activation> of(const Program& program);

  void apply(ElementRows out, int64_t rows, int64_t columns) const;

 private:
  std::shared_ptr<const MachineCode> code_;
  std::vector<float> constants_;
};

}  // namespace brim::detail::cpu
