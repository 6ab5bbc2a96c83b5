#pragma once

#include <deque>

#include "brim/graph/runtime/plan.h"

namespace brim::detail {

/// Runs a plan again and again in one frame, with no allocation, for a loop whose steps are short. The plan's first
/// outputs, the carries, are its first inputs at the next run.
class Repetition {
 public:
  /// True if each carry is written by a kernel, in a block of its own and in the layout of its input, and if all
  /// kernels are on one device.
  static bool serves(const Plan& plan, size_t carries);

  /// The inputs, and the invariants after them, must outlive it.
  Repetition(const Plan& plan, const Tensors& inputs, size_t carries);

  /// Moves an input that is no carry.
  void point_input(size_t index, std::byte* data) { frame_->starts[index] = data; }
  /// Writes the outputs that follow the carries to `places`.
  void run(std::span<const Array> places);
  Array carry(size_t index) const;

 private:
  const Plan::Slot& output(size_t index) const { return plan_.slots_[plan_.outputs_[index]]; }
  std::byte* allocate(int64_t bytes) { return memory_.emplace_back(bytes, device_).data(); }

  const Plan& plan_;
  size_t carries_;
  Device device_;
  std::unique_ptr<Plan::Frame> frame_;
  std::deque<Storage> memory_;
  std::vector<std::byte*> own_starts_;  // by block
};

}  // namespace brim::detail
