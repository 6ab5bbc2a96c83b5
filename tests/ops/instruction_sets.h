#pragma once

#include <hwy/targets.h>

#include "testing.h"

namespace brim::testing {

/// Runs `test` on the kernels of each instruction set that this processor has.
inline void for_each_instruction_set(const std::function<void()>& test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace brim::testing
