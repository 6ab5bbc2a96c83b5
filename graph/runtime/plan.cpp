#include "brim/graph/runtime/plan.h"

#include <atomic>

#include "brim/graph/plan_hooks.h"
#include "brim/graph/profile.h"
#include "brim/graph/runtime/memory_planner.h"
#include "brim/graph/runtime/prologue.h"
#include "brim/ops/capabilities.h"

namespace brim::detail {
namespace {

constexpr int no_slot = -1;
std::atomic<uint64_t> plan_count = 0;

}  // namespace

Plan::Plan(Draft draft, ProloguePool* pool) : id_(plan_count++), updates_carries_(draft.updates_carries) {
  draft.has_prologue = pool != nullptr;
  optimize(draft);
  if (!draft.prologue.outputs.empty()) invariants_ = pool->get(std::move(draft.prologue));
  flow_ = std::move(draft.flow);

  std::vector<int> slot_of(flow_.values.size(), no_slot);
  int64_t position = 0;
  for (const NamedValue& input : flow_.inputs) {
    slot_of[input.value] = add_slot(flow_.values[input.value], {Block::Kind::input, position++});
  }
  for (const Constant& constant : flow_.constants) {
    slot_of[constant.value] = add_slot(array_of(constant.tensor), {Block::Kind::constant, std::ssize(constants_)});
    constants_.push_back(constant.tensor);
  }
  for (const Node& node : flow_.nodes) add_node(node, draft, slot_of);
  for (const NamedValue& output : flow_.outputs) outputs_.push_back(slot_of[output.value]);

  first_update_ = steps_.size();
  for (const auto& [input, output] : draft.overwrites) {
    const int block = overwriting_blocks_.emplace_back(slots_[outputs_[output]].block);
    blocks_[block].overwrites = static_cast<int>(input);
    first_update_ = std::min<size_t>(first_update_, blocks_[block].first_step);
  }
  for (size_t i = first_update_; i < steps_.size() && !updates_carries_; ++i) {
    Step& step = steps_[i];
    if (blocks_[slots_[step.slots.back()].block].overwrites < 0) continue;
    step.save_part = capabilities_of(*step.node->op, layouts_of(flow_, step.node->inputs)).save_part;
  }
  place_blocks();

  const auto is_steered_by_host = [](const Step& step) {
    return step.node->op->traits().holds_graphs && step.kernel.target<FixedLoop>() == nullptr;
  };
  if (std::ranges::any_of(steps_, is_steered_by_host)) return;
  const auto is_elsewhere = [](const Arena& arena) { return !arena.device.is_cpu(); };
  if (std::ranges::count_if(arenas_, is_elsewhere) != 1) return;
  const PlanHooks& hooks = plan_hooks(std::ranges::find_if(arenas_, is_elsewhere)->device);
  if (hooks.make_replayer != nullptr) replayer_ = hooks.make_replayer(*this);
}

Plan::~Plan() = default;

int Plan::add_slot(Array layout, Block block) {
  layout.data = nullptr;
  block.device = layout.device;
  slots_.push_back({std::move(layout), static_cast<int>(blocks_.size())});
  blocks_.push_back(block);
  return static_cast<int>(slots_.size() - 1);
}

void Plan::add_output(ValueId id, const Draft& draft, std::vector<int>& slot_of) {
  if (slot_of[id] != no_slot) return;
  const Array& layout = flow_.values[id];
  if (std::ranges::count(arenas_, layout.device, &Arena::device) == 0) arenas_.push_back({layout.device, 0});
  const auto alias = draft.aliases.find(id);
  if (alias == draft.aliases.end()) {
    slot_of[id] = add_slot(layout, {Block::Kind::arena, 0, layout.bytes(), static_cast<int>(steps_.size())});
    return;
  }
  add_output(alias->second.base, draft, slot_of);
  const Slot& base = slots_[slot_of[alias->second.base]];
  slot_of[id] = static_cast<int>(slots_.size());
  slots_.push_back({layout, base.block, base.offset + alias->second.offset * item_size(layout.dtype)});
}

void Plan::add_node(const Node& node, const Draft& draft, std::vector<int>& slot_of) {
  const Array& first = flow_.values[node.outputs[0]];
  if (const std::optional<int64_t> offset = view_offset(flow_, node)) {
    const Slot& source = slots_[slot_of[node.inputs[0]]];
    slot_of[node.outputs[0]] = static_cast<int>(slots_.size());
    slots_.push_back({first, source.block, source.offset + *offset * item_size(source.layout.dtype)});
    return;
  }

  Step step{.node = &node,
            .input_count = node.inputs.size(),
            .kernel = node.op->prepare(layouts_of(flow_, node.inputs), layouts_of(flow_, node.outputs)),
            .device = first.device};
  for (const ValueId id : node.outputs) add_output(id, draft, slot_of);
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) step.slots.push_back(slot_of[id]);
  }
  for (const int slot : step.slots) blocks_[slots_[slot].block].last_step = static_cast<int>(steps_.size());
  steps_.push_back(std::move(step));
}

void Plan::place_blocks() {
  for (const int slot : outputs_) {
    Block& block = blocks_[slots_[slot].block];
    if (block.kind == Block::Kind::arena) block.kind = Block::Kind::result;
  }
  for (Arena& arena : arenas_) arena.bytes = place_arena(arena.device);
}

int64_t Plan::arena_bytes() const {
  int64_t total = 0;
  for (const Arena& arena : arenas_) total += arena.bytes;
  return total;
}

int64_t Plan::arena_bytes(Device device) const { return std::ranges::find(arenas_, device, &Arena::device)->bytes; }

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
  frame->storages.resize(blocks_.size());
  return frame;
}

void Plan::point_arrays(Frame& frame) const {
  for (size_t i = 0; i < slots_.size(); ++i) frame.arrays[i].data = frame.starts[slots_[i].block] + slots_[i].offset;
}

void Plan::run_steps(const Frame& frame, size_t first, size_t end, Replay* replay,
                     std::vector<std::function<void()>>* undo) const {
  Profile* profile = Profile::current();
  std::span<const Array* const> arguments = frame.arguments;
  for (size_t i = 0; i < end; arguments = arguments.subspan(steps_[i++].slots.size())) {
    if (i < first) continue;
    if (replay != nullptr && !steps_[i].device.is_cpu()) {
      replay->pass(steps_[i], frame);
      continue;
    }
    const auto start = profile != nullptr ? Profile::Clock::now() : Profile::Clock::time_point();
    try {
      if (undo != nullptr && steps_[i].save_part)
        undo->push_back(steps_[i].save_part(arguments.first(steps_[i].input_count)));
      steps_[i].call(arguments);
    } catch (...) {
      rethrow_at(steps_[i].node->origin);
    }
    if (profile == nullptr) continue;
    synchronize(steps_[i].device);
    profile->add(*this, i, start, Profile::Clock::now());
  }
}

void Plan::run_updates(Frame& frame, const Tensors& inputs, std::span<const Cell* const> cells, Replay* replay) const {
  std::vector<std::unique_lock<Mutex>> locks;
  locks.reserve(overwriting_blocks_.size());
  for (const int index : overwriting_blocks_) {
    const Block& block = blocks_[index];
    const Tensor& old = inputs[block.overwrites];
    const bool is_free =
        updates_carries_
            ? old.impl_pointer().use_count() == 1 && old.impl().storage && old.impl().storage.use_count() == 1
            : !cells.empty() && locks.emplace_back(cells[block.overwrites]->lock_if_sole(old));
    frame.storages[index] = is_free ? old.impl().storage : std::make_shared<Storage>(block.bytes, block.device);
    frame.starts[index] = is_free ? array_of(old).data : frame.storages[index]->data();
  }
  point_arrays(frame);
  std::vector<std::function<void()>> undo;
  try {
    run_steps(frame, first_update_, steps_.size(), replay, &undo);
    if (replay != nullptr) replay->launch(frame);
  } catch (...) {
    for (; !undo.empty(); undo.pop_back()) undo.back()();
    throw;
  }
}

Tensors Plan::invariants_for(const Tensors& inputs) const {
  return invariants_ ? invariants_->compute(inputs) : Tensors();
}

Tensors Plan::run(const Tensors& inputs, std::span<const Cell* const> cells) const {
  return invariants_ ? run_with(inputs, *invariants_->values(inputs), cells) : run_with(inputs, {}, cells);
}

Tensors Plan::run_with(const Tensors& inputs, const Tensors& invariant, std::span<const Cell* const> cells) const {
  const auto given = [&](const Block& block) -> const TensorImpl& {
    const auto position = static_cast<size_t>(block.position);
    if (block.kind == Block::Kind::constant) return constants_[position].impl();
    return (position < inputs.size() ? inputs[position] : invariant[position - inputs.size()]).impl();
  };
  const auto is_given = [](const Block& block) { return block.kind <= Block::Kind::constant; };
  std::unique_ptr<Frame> frame = lease_frame();
  for (size_t i = 0; i < blocks_.size() && is_given(blocks_[i]); ++i) frame->starts[i] = given(blocks_[i]).array.data;

  // A profile times each step.
  const auto replay = replayer_ && Profile::current() == nullptr ? replayer_->replay_for(*frame) : nullptr;
  std::array<std::optional<Storage>, Device::max_count> arenas;
  for (const auto& [device, bytes] : arenas_)
    arenas[device.index()].emplace(replay && !device.is_cpu() ? 0 : bytes, device);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    if (block.kind == Block::Kind::arena) {
      frame->starts[i] = arenas[block.device.index()]->data() + block.position;
    } else if (block.kind == Block::Kind::result && block.overwrites < 0) {
      frame->storages[i] = std::make_shared<Storage>(block.bytes, block.device);
      frame->starts[i] = frame->storages[i]->data();
    }
  }
  point_arrays(*frame);
  run_steps(*frame, 0, first_update_, replay.get());
  if (replay || !overwriting_blocks_.empty()) run_updates(*frame, inputs, cells, replay.get());

  Tensors results;
  results.reserve(outputs_.size());
  for (const int slot : outputs_) {
    const int block = slots_[slot].block;
    results.push_back(
        share(frame->arrays[slot], is_given(blocks_[block]) ? given(blocks_[block]).storage : frame->storages[block]));
  }
  for (const int slot : outputs_) frame->storages[slots_[slot].block] = nullptr;
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
  return results;
}

}  // namespace brim::detail
