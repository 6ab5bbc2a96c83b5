#include <algorithm>
#include <cstring>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/graph/batched_copy.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/backend.h"
#include "brim/framework/error.h"
#include "brim/graph/plan_hooks.h"

namespace brim::detail::cuda {
namespace {

using Block = Plan::Block;
using Slot = Plan::Slot;
using Step = Plan::Step;
using Frame = Plan::Frame;
/// For each input, the address that it has had in every run, or null.
using Addresses = std::vector<std::byte*>;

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

/// A plan's kernels on the GPU, recorded as one CUDA graph.
///
/// A graph has its addresses built in, and a plan's inputs and results are new buffers in every call. So the graph
/// works in memory of its own: its first kernel copies the inputs in, and its last copies the results out. The steps
/// on the CPU, such as a learning rate's, run beforehand, and what the GPU needs of them is sent along in one copy.
/// An input that has never moved, such as a weight in inference, is read where it lies until it does.
class Graph final : public Plan::Replay {
 public:
  /// Null if the CPU reads from the GPU midway, if the copies would cost more than the launches that they save, or if
  /// the capture fails.
  static std::shared_ptr<const Graph> record(const Plan& plan, const Addresses& fixed_addresses);

  /// False once a switch that chooses kernels has changed.
  bool is_current() const;
  /// Does all the plan's steps. The frame needs no arena on the GPU.
  void run(const Frame& frame) const override;

 private:
  /// The bytes of a block that cross between a call's memory and the graph's.
  struct Crossing {
    int block;
    int64_t first;  // from the block's start; negative for a reversed input
    int64_t bytes;
    int64_t position;  // in the graph's memory
    int64_t first_piece;
  };

  struct Crossings {
    std::vector<Crossing> list;
    int64_t pieces = 0;
    int64_t bytes = 0;
  };

  explicit Graph(const Plan& plan, const Addresses& fixed_addresses);
  int64_t reserve(int64_t bytes);
  void add_crossing(Crossings& crossings, int block, int64_t first, int64_t bytes);
  bool is_sent(int slot) const;
  bool repays() const;
  void launch_steps() const;

  const Plan& plan_;
  Addresses fixed_addresses_;
  bool allows_tf32_;
  Crossings inputs_;
  Crossings results_;
  int64_t memory_bytes_ = 0;      // the arena, the crossings, and then the message
  int64_t message_position_ = 0;  // the message holds the list of copies, and then the values from the CPU
  std::vector<int64_t> sent_;     // the position in the message of each of those, in the order of their use
  std::unique_ptr<Storage> memory_;
  std::function<void()> launch_;
  mutable std::mutex mutex_;  // a message and its launch go together
};

Graph::Graph(const Plan& plan, const Addresses& fixed_addresses)
    : plan_(plan), fixed_addresses_(fixed_addresses), allows_tf32_(brim::cuda::allows_tf32()) {
  reserve(plan.arena_bytes(device()));
  std::vector<bool> is_placed(plan.blocks().size());
  std::vector<bool> is_used(plan.blocks().size());
  for (const Step& step : plan.steps()) {
    for (const int slot : step.slots) is_used[plan.slots()[slot].block] = true;
  }
  // A block's first slot is the whole of it.
  for (const auto& [layout, block, offset] : plan.slots()) {
    if (layout.device.is_cpu() || !is_used[block] || is_placed[block] || layout.count() == 0) continue;
    is_placed[block] = true;
    int64_t first = 0;
    int64_t last = 0;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      (layout.strides[axis] < 0 ? first : last) +=
          layout.strides[axis] * (layout.sizes[axis] - 1) * item_size(layout.dtype);
    }
    const Block::Kind kind = plan.blocks()[block].kind;
    if (kind != Block::Kind::input && kind != Block::Kind::result) continue;
    if (kind == Block::Kind::input && fixed_addresses_[plan.blocks()[block].position] != nullptr) continue;
    add_crossing(kind == Block::Kind::input ? inputs_ : results_, block, first, last - first + item_size(layout.dtype));
  }

  message_position_ = reserve((std::ssize(inputs_.list) + std::ssize(results_.list)) * int64_t{sizeof(Copy)});
  for (const Step& step : plan.steps()) {
    for (const int slot : step.slots) {
      if (step.device.is_cpu() || !is_sent(slot)) continue;
      sent_.push_back(memory_bytes_ - message_position_);
      memory_bytes_ += divide_up(plan.slots()[slot].layout.bytes(), 16) * 16;
    }
  }
}

int64_t Graph::reserve(int64_t bytes) {
  return std::exchange(memory_bytes_, memory_bytes_ + divide_up(bytes, alignment) * alignment);
}

void Graph::add_crossing(Crossings& crossings, int block, int64_t first, int64_t bytes) {
  crossings.list.push_back({block, first, bytes, reserve(bytes), crossings.pieces});
  crossings.pieces += divide_up(bytes, Copy::piece_bytes);
  crossings.bytes += bytes;
}

/// A constant number stays what it was when the graph was recorded: an argument of its kernel.
bool Graph::is_sent(int slot) const {
  const Slot& value = plan_.slots()[slot];
  const bool is_constant = plan_.blocks()[value.block].kind == Block::Kind::constant;
  return value.layout.device.is_cpu() && !(is_constant && value.layout.rank() == 0);
}

bool Graph::repays() const {
  int64_t kernels = 0;
  for (const Step& step : plan_.steps()) {
    const auto is_on_gpu = [&](int slot) { return !plan_.slots()[slot].layout.device.is_cpu(); };
    if (step.device.is_cpu() && std::ranges::any_of(step.slots, is_on_gpu)) return false;
    kernels += step.device.is_cpu() ? 0 : 1;
  }
  return kernels >= min_kernels && inputs_.bytes + results_.bytes <= kernels * copied_bytes_per_kernel &&
         memory_bytes_ <= kernels * held_bytes_per_kernel;
}

std::shared_ptr<const Graph> Graph::record(const Plan& plan, const Addresses& fixed_addresses) {
  const std::shared_ptr<Graph> replay(new Graph(plan, fixed_addresses));
  if (!replay->repays()) return nullptr;
  try {
    replay->memory_ = std::make_unique<Storage>(replay->memory_bytes_, device());
    replay->launch_ = cuda::record([&] { replay->launch_steps(); });
  } catch (const Error&) {
    return nullptr;  // step by step the plan needs no capture and less memory, and any other fault shows again
  }
  return replay;
}

void Graph::launch_steps() const {
  std::byte* memory = memory_->data();
  std::vector<std::byte*> starts(plan_.blocks().size(), memory);
  for (size_t i = 0; i < starts.size(); ++i) {
    const Block& block = plan_.blocks()[i];
    if (block.kind == Block::Kind::constant) starts[i] = array_of(plan_.constants()[block.position]).data;
    if (block.kind == Block::Kind::input) starts[i] = fixed_addresses_[block.position];
    if (block.kind == Block::Kind::arena && !block.device.is_cpu()) starts[i] = memory + block.position;
  }
  for (const Crossings* crossings : {&inputs_, &results_}) {
    for (const Crossing& crossing : crossings->list)
      starts[crossing.block] = memory + crossing.position - crossing.first;
  }

  std::byte* message = memory + message_position_;
  const auto* copies = reinterpret_cast<const Copy*>(message);
  copy_batch(copies, std::ssize(inputs_.list), inputs_.pieces);
  auto sent = sent_.begin();
  for (const Step& step : plan_.steps()) {
    if (step.device.is_cpu()) continue;
    std::vector<Array> arrays;
    for (const int slot : step.slots) {
      const auto& [layout, block, offset] = plan_.slots()[slot];
      arrays.push_back(is_sent(slot) ? dense_at(layout, device(), message + *sent++) : layout);
      if (!is_sent(slot)) arrays.back().data = starts[block] + offset;
    }
    Arrays::List inputs;
    Arrays::List outputs;
    for (const Array& array : arrays) (inputs.size() < step.input_count ? inputs : outputs).push_back(&array);
    // The step's own kernel was set up to read from the CPU.
    const bool has_moved = std::ranges::any_of(step.slots, [&](int slot) { return is_sent(slot); });
    has_moved ? step.node->op->run(inputs, outputs) : step.kernel(inputs, outputs);
  }
  copy_batch(copies + inputs_.list.size(), std::ssize(results_.list), results_.pieces);
}

bool Graph::is_current() const { return allows_tf32_ == brim::cuda::allows_tf32(); }

void Graph::run(const Frame& frame) const {
  std::vector<std::byte> message(memory_bytes_ - message_position_);
  std::byte* next = message.data();
  for (const Crossings* crossings : {&inputs_, &results_}) {
    for (const Crossing& crossing : crossings->list) {
      std::byte* outer = frame.starts[crossing.block] + crossing.first;
      std::byte* inner = memory_->data() + crossing.position;
      if (crossings == &results_) std::swap(outer, inner);
      const Copy copy{inner, outer, crossing.bytes, crossing.first_piece};
      std::memcpy(std::exchange(next, next + sizeof(copy)), &copy, sizeof(copy));
    }
  }

  auto sent = sent_.begin();
  std::span<const Array* const> arguments = frame.arguments;
  for (const Step& step : plan_.steps()) {
    if (step.device.is_cpu()) step.call(arguments);
    for (const int slot : step.slots) {
      if (step.device.is_cpu() || !is_sent(slot)) continue;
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
  if (!message.empty()) gpu().copy_to_device(memory_->data() + message_position_, message.data(), message.size());
  launch_();
}

/// Records a plan at its third run, and again if an input that the graph reads in place has moved.
class Replayer final : public Plan::Replayer {
 public:
  explicit Replayer(const Plan& plan) : plan_(plan) {}

  std::shared_ptr<const Plan::Replay> replay_for(const Frame& frame) override {
    const std::lock_guard lock(mutex_);
    bool has_moved = false;
    for (size_t i = 0; i < plan_.flow().inputs.size(); ++i) {
      if (i == fixed_addresses_.size())
        fixed_addresses_.push_back(plan_.blocks()[i].device.is_cpu() ? nullptr : frame.starts[i]);
      if (fixed_addresses_[i] == nullptr || fixed_addresses_[i] == frame.starts[i]) continue;
      fixed_addresses_[i] = nullptr;
      has_moved = true;
    }
    if (graph_ && (has_moved || !graph_->is_current())) {
      graph_ = nullptr;
      runs_ = 0;
    }
    if (runs_++ == runs_before_recording) graph_ = Graph::record(plan_, fixed_addresses_);
    return graph_;
  }

  bool is_recorded() const override {
    const std::lock_guard lock(mutex_);
    return graph_ != nullptr;
  }

 private:
  const Plan& plan_;
  mutable Mutex mutex_;
  int64_t runs_ = 0;
  Addresses fixed_addresses_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace

BRIM_AT_STARTUP {
  PlanHooks& hooks = plan_hooks(device());
  hooks.elements_per_launch = 1 << 20;
  hooks.make_replayer = [](const Plan& plan) -> std::unique_ptr<Plan::Replayer> {
    return std::make_unique<Replayer>(plan);
  };
}

}  // namespace brim::detail::cuda
