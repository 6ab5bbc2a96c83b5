#include "brim/backends/cuda/graph/replay.h"

#include <algorithm>
#include <cstring>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/error.h"
#include "brim/graph/profile.h"
#include "brim/ops/program.h"

namespace brim::detail {
namespace {

constexpr int64_t alignment = 256;
/// A plan that runs only once or twice would not repay the recording.
constexpr int64_t runs_before_recording = 2;
constexpr int64_t min_kernels = 4;
// A launch takes a few microseconds, in which a GPU moves a few megabytes.
constexpr int64_t copied_bytes_per_kernel = int64_t{1} << 19U;
constexpr int64_t held_bytes_per_kernel = int64_t{1} << 21U;

Array dense_at(const Array& layout, Device device, std::byte* data) {
  Array array = dense_array("plan", layout.dtype, device, layout.sizes);
  array.data = data;
  return array;
}

}  // namespace

bool Plan::is_replayed() const {
  const std::lock_guard lock(mutex_);
  return replay_ != nullptr;
}

std::shared_ptr<const Plan::CudaReplay> Plan::warm_replay(const Frame& frame) const {
  if (!uses_gpu_ || Profile::current() != nullptr) return nullptr;
  const std::lock_guard lock(mutex_);
  bool has_moved = false;
  // The first blocks are the inputs.
  for (size_t i = 0; i < flow_.inputs.size(); ++i) {
    if (i == fixed_addresses_.size()) fixed_addresses_.push_back(blocks_[i].device.is_cpu() ? nullptr : frame.starts[i]);
    if (fixed_addresses_[i] == nullptr || fixed_addresses_[i] == frame.starts[i]) continue;
    fixed_addresses_[i] = nullptr;
    has_moved = true;
  }
  if (replay_ && (has_moved || !replay_->is_current())) {
    replay_ = nullptr;
    runs_on_gpu_ = 0;
  }
  if (runs_on_gpu_++ == runs_before_recording) replay_ = CudaReplay::record(*this);
  return replay_;
}

Plan::CudaReplay::CudaReplay(const Plan& plan) : plan_(plan), allows_tf32_(brim::cuda::allows_tf32()) {
  reserve(plan.cuda_arena_bytes_);
  std::vector<bool> is_placed(plan.blocks_.size());
  std::vector<bool> is_used(plan.blocks_.size());
  for (const Step& step : plan.steps_) {
    for (const int slot : step.slots) is_used[plan.slots_[slot].block] = true;
  }
  // A block's first slot is the whole of it.
  for (const auto& [layout, block, offset] : plan.slots_) {
    if (layout.device.is_cpu() || !is_used[block] || is_placed[block] || layout.count() == 0) continue;
    is_placed[block] = true;
    int64_t first = 0;
    int64_t last = 0;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      (layout.strides[axis] < 0 ? first : last) +=
          layout.strides[axis] * (layout.sizes[axis] - 1) * item_size(layout.dtype);
    }
    const Block::Kind kind = plan.blocks_[block].kind;
    if (kind != Block::Kind::input && kind != Block::Kind::result) continue;
    if (kind == Block::Kind::input && plan.fixed_addresses_[plan.blocks_[block].position] != nullptr) continue;
    add_crossing(kind == Block::Kind::input ? inputs_ : results_, block, first, last - first + item_size(layout.dtype));
  }

  message_position_ = reserve((std::ssize(inputs_.list) + std::ssize(results_.list)) * int64_t{sizeof(cuda::Copy)});
  for (const Step& step : plan.steps_) {
    for (const int slot : step.slots) {
      if (!step.is_on_gpu || !is_sent(slot)) continue;
      sent_.push_back(memory_bytes_ - message_position_);
      memory_bytes_ += divide_up(plan.slots_[slot].layout.bytes(), 16) * 16;
    }
  }
}

int64_t Plan::CudaReplay::reserve(int64_t bytes) {
  return std::exchange(memory_bytes_, memory_bytes_ + divide_up(bytes, alignment) * alignment);
}

void Plan::CudaReplay::add_crossing(Crossings& crossings, int block, int64_t first, int64_t bytes) {
  crossings.list.push_back({block, first, bytes, reserve(bytes), crossings.pieces});
  crossings.pieces += divide_up(bytes, cuda::Copy::piece_bytes);
  crossings.bytes += bytes;
}

/// A constant number stays what it was when the graph was recorded: an argument of its kernel.
bool Plan::CudaReplay::is_sent(int slot) const {
  const Slot& value = plan_.slots_[slot];
  const bool is_constant = plan_.blocks_[value.block].kind == Block::Kind::constant;
  return value.layout.device.is_cpu() && !(is_constant && value.layout.rank() == 0);
}

bool Plan::CudaReplay::repays() const {
  int64_t kernels = 0;
  for (const Step& step : plan_.steps_) {
    const auto is_on_gpu = [&](int slot) { return !plan_.slots_[slot].layout.device.is_cpu(); };
    if (!step.is_on_gpu && std::ranges::any_of(step.slots, is_on_gpu)) return false;
    kernels += step.is_on_gpu ? 1 : 0;
  }
  return kernels >= min_kernels && inputs_.bytes + results_.bytes <= kernels * copied_bytes_per_kernel &&
         memory_bytes_ <= kernels * held_bytes_per_kernel;
}

std::shared_ptr<const Plan::CudaReplay> Plan::CudaReplay::record(const Plan& plan) {
  const std::shared_ptr<CudaReplay> replay(new CudaReplay(plan));
  if (!replay->repays()) return nullptr;
  try {
    replay->memory_ = std::make_unique<Storage>(replay->memory_bytes_, Device::Kind::cuda);
    replay->launch_ = cuda::record([&] { replay->launch_steps(); });
  } catch (const Error&) {
    return nullptr;  // step by step the plan needs no capture and less memory, and any other fault shows again
  }
  return replay;
}

void Plan::CudaReplay::launch_steps() const {
  std::byte* memory = memory_->data();
  std::vector<std::byte*> starts(plan_.blocks_.size(), memory);
  for (size_t i = 0; i < starts.size(); ++i) {
    const Block& block = plan_.blocks_[i];
    if (block.kind == Block::Kind::constant) starts[i] = array_of(plan_.constants_[block.position]).data;
    if (block.kind == Block::Kind::input) starts[i] = plan_.fixed_addresses_[block.position];
    if (block.kind == Block::Kind::arena && !block.device.is_cpu()) starts[i] = memory + block.position;
  }
  for (const Crossings* crossings : {&inputs_, &results_}) {
    for (const Crossing& crossing : crossings->list)
      starts[crossing.block] = memory + crossing.position - crossing.first;
  }

  std::byte* message = memory + message_position_;
  const auto* copies = reinterpret_cast<const cuda::Copy*>(message);
  cuda::copy_batch(copies, std::ssize(inputs_.list), inputs_.pieces);
  auto sent = sent_.begin();
  for (const Step& step : plan_.steps_) {
    if (!step.is_on_gpu) continue;
    std::vector<Array> arrays;
    for (const int slot : step.slots) {
      const auto& [layout, block, offset] = plan_.slots_[slot];
      arrays.push_back(is_sent(slot) ? dense_at(layout, Device::Kind::cuda, message + *sent++) : layout);
      if (!is_sent(slot)) arrays.back().data = starts[block] + offset;
    }
    Arrays::List inputs;
    Arrays::List outputs;
    for (const Array& array : arrays) (inputs.size() < step.input_count ? inputs : outputs).push_back(&array);
    // The step's own kernel was set up to read from the CPU.
    const bool has_moved = std::ranges::any_of(step.slots, [&](int slot) { return is_sent(slot); });
    has_moved ? step.node->op->run(inputs, outputs) : step.kernel(inputs, outputs);
  }
  cuda::copy_batch(copies + inputs_.list.size(), std::ssize(results_.list), results_.pieces);
}

bool Plan::CudaReplay::is_current() const { return allows_tf32_ == brim::cuda::allows_tf32(); }

void Plan::CudaReplay::run(const Frame& frame) const {
  std::vector<std::byte> message(memory_bytes_ - message_position_);
  std::byte* next = message.data();
  for (const Crossings* crossings : {&inputs_, &results_}) {
    for (const Crossing& crossing : crossings->list) {
      std::byte* outer = frame.starts[crossing.block] + crossing.first;
      std::byte* inner = memory_->data() + crossing.position;
      if (crossings == &results_) std::swap(outer, inner);
      const cuda::Copy copy{inner, outer, crossing.bytes, crossing.first_piece};
      std::memcpy(std::exchange(next, next + sizeof(copy)), &copy, sizeof(copy));
    }
  }

  auto sent = sent_.begin();
  std::span<const Array* const> arguments = frame.arguments;
  for (const Step& step : plan_.steps_) {
    if (!step.is_on_gpu) step.call(arguments);
    for (const int slot : step.slots) {
      if (!step.is_on_gpu || !is_sent(slot)) continue;
      // Now, since a later step may take this value's place in the arena.
      const Array& value = frame.arrays[slot];
      std::byte* place = message.data() + *sent++;
      if (value.rank() == 0) {
        std::memcpy(place, value.data, value.bytes());
      } else {
        copy_array(value, dense_at(value, Device(), place));
      }
    }
    arguments = arguments.subspan(step.slots.size());
  }

  const std::lock_guard lock(mutex_);
  if (!message.empty()) cuda::gpu().copy_to_device(memory_->data() + message_position_, message.data(), message.size());
  launch_();
}

}  // namespace brim::detail
