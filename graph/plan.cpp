#include "brim/graph/plan.h"

#include "brim/framework/cuda.h"
#include "brim/graph/cuda_replay.h"
#include "brim/graph/memory_planner.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/profile.h"

namespace brim::detail {

Plan::Plan(Dataflow flow) {
  remove_dead_code(flow);
  merge_common_subexpressions(flow);

  std::vector<int> slot_of(flow.values.size());
  int64_t position = 0;
  for (const NamedValue& input : flow.inputs) {
    slot_of[input.value] = add_slot(flow.values[input.value], {Block::Kind::input, position++});
  }
  for (const Constant& constant : flow.constants) {
    slot_of[constant.value] = add_slot(array_of(constant.tensor), {Block::Kind::constant, std::ssize(constants_)});
    constants_.push_back(constant.tensor);
  }
  for (const Node& node : flow.nodes) add_node(node, slot_of);
  for (const NamedValue& output : flow.outputs) outputs_.push_back(slot_of[output.value]);
  place_blocks();
}

Plan::~Plan() = default;

int Plan::add_slot(Array layout, Block block) {
  layout.data = nullptr;
  block.device = layout.device;
  slots_.push_back({std::move(layout), static_cast<int>(blocks_.size())});
  blocks_.push_back(block);
  return static_cast<int>(slots_.size() - 1);
}

void Plan::add_node(const Node& node, std::vector<int>& slot_of) {
  Step step{.op = node.op, .input_count = node.inputs.size()};
  Arrays::List inputs;
  for (const ValueId id : node.inputs) {
    step.slots.push_back(slot_of[id]);
    inputs.push_back(&slots_[slot_of[id]].layout);
  }
  Outputs layouts = node.op->infer(inputs);
  if (const auto offset = inputs.empty() ? std::nullopt : node.op->view(*inputs[0], layouts[0])) {
    const Slot& source = slots_[step.slots[0]];
    slot_of[node.outputs[0]] = static_cast<int>(slots_.size());
    slots_.push_back({layouts[0], source.block, source.offset + *offset * item_size(source.layout.dtype)});
    return;
  }

  Arrays::List outputs;
  for (const Array& layout : layouts) outputs.push_back(&layout);
  step.kernel = node.op->prepare(inputs, outputs);
  step.is_on_gpu = !layouts[0].device.is_cpu();
  uses_gpu_ = uses_gpu_ || step.is_on_gpu;
  const auto now = static_cast<int>(steps_.size());
  for (const int slot : step.slots) blocks_[slots_[slot].block].last_step = now;
  for (size_t i = 0; i < layouts.size(); ++i) {
    slot_of[node.outputs[i]] = add_slot(layouts[i], {Block::Kind::arena, 0, layouts[i].bytes(), now, now});
    step.slots.push_back(slot_of[node.outputs[i]]);
  }
  steps_.push_back(std::move(step));
}

void Plan::place_blocks() {
  for (const int slot : outputs_) {
    Block& block = blocks_[slots_[slot].block];
    if (block.kind == Block::Kind::arena) block.kind = Block::Kind::result;
  }
  cpu_arena_bytes_ = place_arena(Device::Kind::cpu);
  cuda_arena_bytes_ = place_arena(Device::Kind::cuda);
}

int64_t Plan::place_arena(Device device) {
  const auto belongs = [&](const Block& block) { return block.kind == Block::Kind::arena && block.device == device; };
  std::vector<Lifetime> lifetimes;
  for (const Block& block : blocks_) {
    if (belongs(block)) lifetimes.push_back({block.bytes, block.first_step, block.last_step});
  }
  const ArenaLayout layout = plan_memory(lifetimes);
  auto offset = layout.offsets.begin();
  for (Block& block : blocks_) {
    if (belongs(block)) block.position = *offset++;
  }
  return layout.bytes;
}

std::unique_ptr<Plan::Frame> Plan::lease_frame() const {
  if (const std::lock_guard lock(mutex_); !idle_frames_.empty()) {
    std::unique_ptr<Frame> frame = std::move(idle_frames_.back());
    idle_frames_.pop_back();
    return frame;
  }
  auto frame = std::make_unique<Frame>();
  for (const Slot& slot : slots_) frame->arrays.push_back(slot.layout);
  for (const Step& step : steps_) {
    for (const int slot : step.slots) frame->arguments.push_back(&frame->arrays[slot]);
  }
  frame->starts.resize(blocks_.size());
  return frame;
}

void Plan::run_steps(const Frame& frame) const {
  Profiler* profiler = Profiler::current();
  std::span<const Array* const> arguments = frame.arguments;
  for (const Step& step : steps_) {
    const auto start = profiler != nullptr ? Profiler::Clock::now() : Profiler::Clock::time_point();
    step.call(arguments);
    if (profiler != nullptr) {
      if (step.is_on_gpu) brim::cuda::synchronize();
      const auto end = Profiler::Clock::now();
      profiler->add({static_cast<int>(&step - steps_.data()), std::string(step.op->name()),
                     to_string(*arguments[step.input_count]), start, end});
    }
    arguments = arguments.subspan(step.slots.size());
  }
}

Tensors Plan::run(const Tensors& inputs) const {
  const std::shared_ptr<const CudaReplay> replay = warm_replay(inputs);
  std::unique_ptr<Frame> frame = lease_frame();
  const Storage cpu_arena(cpu_arena_bytes_, Device());
  // An empty arena must not ask for a GPU.
  const int64_t cuda_bytes = replay ? 0 : cuda_arena_bytes_;
  const Storage cuda_arena(cuda_bytes, cuda_bytes > 0 ? Device::Kind::cuda : Device::Kind::cpu);
  std::vector<std::shared_ptr<Storage>> owners(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    if (block.kind == Block::Kind::arena) {
      frame->starts[i] = (block.device.is_cpu() ? cpu_arena : cuda_arena).data() + block.position;
    } else if (block.kind == Block::Kind::result) {
      owners[i] = std::make_shared<Storage>(block.bytes, block.device);
      frame->starts[i] = owners[i]->data();
    } else {
      const TensorImpl& given = (block.kind == Block::Kind::input ? inputs : constants_)[block.position].impl();
      owners[i] = given.storage;
      frame->starts[i] = given.array.data;
    }
  }
  for (size_t i = 0; i < slots_.size(); ++i) frame->arrays[i].data = frame->starts[slots_[i].block] + slots_[i].offset;

  replay ? replay->run(*frame) : run_steps(*frame);

  Tensors results;
  results.reserve(outputs_.size());
  for (const int slot : outputs_) results.push_back(share(frame->arrays[slot], owners[slots_[slot].block]));
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
  return results;
}

}  // namespace brim::detail
