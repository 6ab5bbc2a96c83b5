#include <algorithm>
#include <cstring>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/graph/batched_copy.h"
#include "brim/backends/cuda/graph/hazards.h"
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
/// For each input, the address at which it stays, or null.
using Addresses = std::vector<std::byte*>;

constexpr int64_t alignment = 256;
/// A plan that runs only once or twice would not repay the recording.
constexpr int64_t runs_before_recording = 2;
constexpr int64_t min_kernels = 4;
constexpr int64_t kernels_per_loop = 256;
// A launch takes a few microseconds, in which a GPU moves a few megabytes.
constexpr int64_t copied_bytes_per_kernel = int64_t{1} << 20U;
constexpr int64_t held_bytes_per_kernel = int64_t{1} << 22U;

Array dense_at(const Array& layout, Device device, std::byte* data) {
  Array array = dense_array("plan", layout.dtype, device, layout.sizes);
  array.data = data;
  return array;
}

/// The bytes that an array covers. The first is negative if an axis is reversed.
struct Extent {
  int64_t first = 0;
  int64_t bytes = 0;
};

Extent extent_of(const Array& layout) {
  if (layout.count() == 0) return {};
  int64_t first = 0;
  int64_t last = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    (layout.strides[axis] < 0 ? first : last) +=
        layout.strides[axis] * (layout.sizes[axis] - 1) * item_size(layout.dtype);
  }
  return {first, last - first + item_size(layout.dtype)};
}

/// A plan's kernels on the GPU, recorded as one CUDA graph.
///
/// A graph has its addresses built in. An input that stays where it is, as a weight does, is read there, and updated
/// there. Other inputs and results are new buffers in every call, so the graph's first kernel copies them in, and its
/// last copies them out. The steps on the CPU, such as a learning rate's, run beforehand, and what the GPU needs of
/// them is sent along in one message.
class Graph {
 public:
  /// Null if the CPU reads from the GPU midway, if the copies would cost more than the launches that they save, or if
  /// the capture fails.
  static std::shared_ptr<const Graph> record(const Plan& plan, const Addresses& fixed_addresses);

  /// Null once its memory has gone, or a switch that chooses kernels has changed.
  static std::unique_ptr<Plan::Replay> start(const std::shared_ptr<const Graph>& graph);

 private:
  class Run;

  /// A block that is copied between a call's memory and the graph's.
  struct Crossing {
    int block;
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
  bool is_sent(int slot) const;
  /// 0 if the plan cannot be recorded.
  int64_t kernel_count() const;
  /// `starts` are those of the blocks that are not in `memory`.
  std::vector<Task> tasks_in(std::byte* memory, std::vector<std::byte*> starts) const;

  const Plan& plan_;
  bool allows_tf32_;
  std::vector<Extent> extents_;     // by block
  std::vector<std::byte*> starts_;  // of the blocks that stay where they are
  std::vector<int> updated_;        // the results among those
  Crossings inputs_;
  Crossings results_;
  int64_t memory_bytes_ = 0;      // the arena, the crossings, and then the message
  int64_t message_position_ = 0;  // the message holds the list of copies, and then the values from the CPU
  std::vector<int64_t> sent_;     // the position in the message of each of those, in the order of their use
  std::weak_ptr<Storage> memory_;
  std::function<void()> launch_;
};

Graph::Graph(const Plan& plan, const Addresses& fixed_addresses)
    : plan_(plan),
      allows_tf32_(brim::cuda::allows_tf32()),
      extents_(plan.blocks().size()),
      starts_(plan.blocks().size()) {
  reserve(plan.arena_bytes(device()));
  std::vector<bool> is_waiting(plan.blocks().size());
  for (const Step& step : plan.steps()) {
    for (const int slot : step.slots) is_waiting[plan.slots()[slot].block] = true;
  }
  // A block's first slot is the whole of it.
  for (const auto& [layout, index, offset] : plan.slots()) {
    if (!is_waiting[index]) continue;
    is_waiting[index] = false;
    const Block& block = plan.blocks()[index];
    if (block.kind == Block::Kind::constant) starts_[index] = array_of(plan.constants()[block.position]).data;
    if (layout.device.is_cpu()) continue;
    const int64_t bytes = (extents_[index] = extent_of(layout)).bytes;
    if (block.kind == Block::Kind::input) starts_[index] = fixed_addresses[block.position];
    if (block.overwrites >= 0 && fixed_addresses[block.overwrites] != nullptr) {
      starts_[updated_.emplace_back(index)] = fixed_addresses[block.overwrites];
    }
    if (block.kind == Block::Kind::arena || starts_[index] != nullptr || bytes == 0) continue;
    Crossings& crossings = block.kind == Block::Kind::input ? inputs_ : results_;
    crossings.list.push_back({index, reserve(bytes), crossings.pieces});
    crossings.pieces += divide_up(bytes, Copy::piece_bytes);
    crossings.bytes += bytes;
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

/// A constant number stays what it was when the graph was recorded: an argument of its kernel.
bool Graph::is_sent(int slot) const {
  const Slot& value = plan_.slots()[slot];
  const bool is_constant = plan_.blocks()[value.block].kind == Block::Kind::constant;
  return value.layout.device.is_cpu() && !(is_constant && value.layout.rank() == 0);
}

int64_t Graph::kernel_count() const {
  int64_t kernels = 0;
  for (const Step& step : plan_.steps()) {
    const auto is_on_gpu = [&](int slot) { return !plan_.slots()[slot].layout.device.is_cpu(); };
    if (step.device.is_cpu() && std::ranges::any_of(step.slots, is_on_gpu)) return 0;
    if (!step.device.is_cpu()) kernels += step.node->op->traits().holds_graphs ? kernels_per_loop : 1;
  }
  return kernels;
}

std::shared_ptr<const Graph> Graph::record(const Plan& plan, const Addresses& fixed_addresses) {
  const std::shared_ptr<Graph> graph(new Graph(plan, fixed_addresses));
  const int64_t kernels = graph->kernel_count();
  if (kernels < min_kernels || graph->inputs_.bytes + graph->results_.bytes > kernels * copied_bytes_per_kernel)
    return nullptr;
  try {
    const std::shared_ptr<Storage> memory = graph_memory(graph->memory_bytes_);
    graph->memory_ = memory;
    graph->launch_ = cuda::record(graph->tasks_in(memory->data(), graph->starts_), kernels * held_bytes_per_kernel);
  } catch (const Error&) {
    return nullptr;  // step by step the plan needs no capture and less memory, and any other fault shows again
  }
  return graph;
}

std::vector<Task> Graph::tasks_in(std::byte* memory, std::vector<std::byte*> starts) const {
  for (size_t i = 0; i < starts.size(); ++i) {
    const Block& block = plan_.blocks()[i];
    if (block.kind == Block::Kind::arena && !block.device.is_cpu()) starts[i] = memory + block.position;
  }
  for (const Crossings* crossings : {&inputs_, &results_}) {
    for (const Crossing& crossing : crossings->list)
      starts[crossing.block] = memory + crossing.position - extents_[crossing.block].first;
  }

  std::vector<Task> tasks;
  Hazards hazards;
  const auto touch = [&](int block, bool writes) {
    const std::byte* begin = starts[block] + extents_[block].first;
    writes ? hazards.write(begin, begin + extents_[block].bytes) : hazards.read(begin, begin + extents_[block].bytes);
  };
  std::byte* message = memory + message_position_;
  const auto add_copies = [&](const Crossings& crossings, size_t first) {
    for (const Crossing& crossing : crossings.list) touch(crossing.block, &crossings == &inputs_);
    const Copy* copies = reinterpret_cast<const Copy*>(message) + first;
    tasks.push_back({[copies, &crossings] { copy_batch(copies, std::ssize(crossings.list), crossings.pieces); },
                     hazards.finish_task()});
  };

  add_copies(inputs_, 0);
  auto sent = sent_.begin();
  for (const Step& step : plan_.steps()) {
    if (step.device.is_cpu()) continue;
    std::vector<Array> arrays;
    for (const int slot : step.slots) {
      const auto& [layout, block, offset] = plan_.slots()[slot];
      touch(block, arrays.size() >= step.input_count);
      arrays.push_back(is_sent(slot) ? dense_at(layout, device(), message + *sent++) : layout);
      if (!is_sent(slot)) arrays.back().data = starts[block] + offset;
    }
    // The step's own kernel was set up to read from the CPU.
    const bool has_moved = std::ranges::any_of(step.slots, [&](int slot) { return is_sent(slot); });
    const auto work = [&step, has_moved, arrays = std::move(arrays)] {
      Arrays::List inputs;
      Arrays::List outputs;
      for (const Array& array : arrays) (inputs.size() < step.input_count ? inputs : outputs).push_back(&array);
      has_moved ? step.node->op->run(inputs, outputs) : step.kernel(inputs, outputs);
    };
    tasks.push_back({work, hazards.finish_task()});
  }
  add_copies(results_, inputs_.list.size());
  return tasks;
}

class Graph::Run final : public Plan::Replay {
 public:
  Run(std::shared_ptr<const Graph> graph, std::shared_ptr<Storage> memory)
      : graph_(std::move(graph)),
        memory_(std::move(memory)),
        message_(graph_->memory_bytes_ - graph_->message_position_) {}

  void pass(const Step& step, const Frame& frame) override {
    for (const int slot : step.slots) {
      if (!graph_->is_sent(slot)) continue;
      const Array& value = frame.arrays[slot];
      std::byte* place = message_.data() + graph_->sent_[sent_++];
      if (value.rank() == 0) {
        std::memcpy(place, value.data, value.bytes());
      } else {
        copy_array(value, dense_at(value, Device(), place));
      }
    }
  }

  void launch(const Frame& frame) override {
    const auto has_stayed = [&](int block) { return frame.starts[block] == graph_->starts_[block]; };
    if (std::ranges::all_of(graph_->updated_, has_stayed)) {
      static std::mutex mutex;  // graphs share their memory, so a message and its launch go together
      const std::lock_guard lock(mutex);
      send(frame, memory_->data());
      return graph_->launch_();
    }
    // Someone still holds a cell's old value, which the graph would overwrite.
    std::vector<std::byte*> starts = graph_->starts_;
    for (const int block : graph_->updated_) starts[block] = frame.starts[block];
    memory_ = nullptr;
    const Storage memory(graph_->memory_bytes_, device());
    send(frame, memory.data());
    for (const Task& task : graph_->tasks_in(memory.data(), std::move(starts))) task.work();
  }

 private:
  void send(const Frame& frame, std::byte* memory) {
    std::byte* next = message_.data();
    for (const Crossings* crossings : {&graph_->inputs_, &graph_->results_}) {
      for (const Crossing& crossing : crossings->list) {
        const auto [first, bytes] = graph_->extents_[crossing.block];
        std::byte* outer = frame.starts[crossing.block] + first;
        std::byte* inner = memory + crossing.position;
        if (crossings == &graph_->results_) std::swap(outer, inner);
        const Copy copy{inner, outer, bytes, crossing.first_piece};
        std::memcpy(std::exchange(next, next + sizeof(copy)), &copy, sizeof(copy));
      }
    }
    if (!message_.empty()) gpu().copy_to_device(memory + graph_->message_position_, message_.data(), message_.size());
  }

  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<Storage> memory_;
  std::vector<std::byte> message_;
  size_t sent_ = 0;
};

std::unique_ptr<Plan::Replay> Graph::start(const std::shared_ptr<const Graph>& graph) {
  std::shared_ptr<Storage> memory = graph->memory_.lock();
  if (!memory || graph->allows_tf32_ != brim::cuda::allows_tf32()) return nullptr;
  return std::make_unique<Run>(graph, std::move(memory));
}

/// Records a plan at its third run. It does so again if an input that the graph reads in place has moved, or if one
/// that it copies has long stayed where it is. Each move asks for a longer stay, which bounds how often that happens.
class Replayer final : public Plan::Replayer {
 public:
  explicit Replayer(const Plan& plan) : plan_(plan), inputs_(plan.flow().inputs.size()) {}

  std::unique_ptr<Plan::Replay> replay_for(const Frame& frame) override {
    if (is_recording()) return nullptr;  // a loop's body, whose kernels go into the outer graph
    const std::lock_guard lock(mutex_);
    bool has_changed = false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!plan_.blocks()[i].device.is_cpu()) has_changed |= inputs_[i].note(frame.starts[i]);
    }
    std::unique_ptr<Plan::Replay> replay = graph_ && !has_changed ? Graph::start(graph_) : nullptr;
    if (replay) return replay;
    if (graph_ || (has_changed && runs_ > runs_before_recording)) runs_ = 0;
    graph_ = nullptr;
    if (runs_++ != runs_before_recording) return nullptr;
    Addresses fixed;
    for (const Input& input : inputs_) fixed.push_back(input.is_fixed ? input.address : nullptr);
    graph_ = Graph::record(plan_, fixed);
    return graph_ ? Graph::start(graph_) : nullptr;
  }

  bool is_recorded() const override {
    const std::lock_guard lock(mutex_);
    return graph_ != nullptr;
  }

 private:
  struct Input {
    std::byte* address = nullptr;
    bool is_fixed = true;
    int64_t stay = 0;
    int64_t needed_stay = 4;

    /// True if `is_fixed` changes.
    bool note(std::byte* present) {
      const bool has_moved = address != nullptr && address != present;
      address = present;
      stay = has_moved ? 0 : stay + 1;
      if (is_fixed && has_moved) needed_stay *= 8;
      const bool was_fixed = std::exchange(is_fixed, !has_moved && (is_fixed || stay >= needed_stay));
      return is_fixed != was_fixed;
    }
  };

  const Plan& plan_;
  mutable Mutex mutex_;
  int64_t runs_ = 0;
  std::vector<Input> inputs_;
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
