#pragma once

#include "brim/graph/runtime/plan.h"
#include "brim/ops/program.h"

namespace brim::detail {

/// How a back end differs from the CPU in what plans may ask of it. It sets these at startup.
struct PlanHooks {
  /// A call of a kernel costs about as much as moving this many elements.
  int64_t elements_per_launch = 256;
  /// Whether a program of that size over that shape can be one kernel.
  bool (*can_fuse)(const ProgramSize& size, const Ints& sizes) = nullptr;
  /// For a plan whose kernels are on this device and the CPU alone.
  std::unique_ptr<Plan::Replayer> (*make_replayer)(const Plan& plan) = nullptr;
};

inline PlanHooks& plan_hooks(Device device) {
  static constinit std::array<PlanHooks, Device::max_count> hooks;
  return hooks[device.index()];
}

}  // namespace brim::detail
