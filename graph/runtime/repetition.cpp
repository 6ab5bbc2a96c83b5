#include "brim/graph/runtime/repetition.h"

#include <cstring>
#include <set>

#include "brim/ops/program.h"

namespace brim::detail {
namespace {

using BlockKind = Plan::Block::Kind;

bool has_no_gaps(const Array& array) { return is_dense(array, memory_order(array)); }

}  // namespace

bool Repetition::serves(const Plan& plan, size_t carries) {
  std::set<int> blocks;
  for (size_t i = 0; i < carries; ++i) {
    const Plan::Slot& slot = plan.slots_[plan.outputs_[i]];
    const Plan::Block& block = plan.blocks_[slot.block];
    const bool is_own = block.kind == BlockKind::result && blocks.insert(slot.block).second;
    if (!is_own || slot.offset != 0 || block.bytes != slot.layout.bytes() ||
        slot.layout.strides != plan.slots_[i].layout.strides || slot.layout.sizes != plan.slots_[i].layout.sizes) {
      return false;
    }
  }
  return plan.arenas_.size() <= 1;
}

Repetition::Repetition(const Plan& plan, const Tensors& inputs, size_t carries)
    : plan_(plan),
      carries_(carries),
      device_(plan.arenas_.empty() ? Device() : plan.arenas_[0].device),
      frame_(plan.lease_frame()) {
  std::byte* arena = allocate(plan.arena_bytes());
  for (const Plan::Block& block : plan.blocks_) {
    const Tensors& given = block.kind == BlockKind::input ? inputs : plan.constants_;
    own_starts_.push_back(block.kind == BlockKind::arena    ? arena + block.position
                          : block.kind == BlockKind::result ? allocate(block.bytes)
                                                            : array_of(given[block.position]).data);
  }
  frame_->starts = own_starts_;
  // A carry has two buffers that take turns, or one if it changes in place.
  for (size_t i = 0; i < carries; ++i) {
    const int block = output(i).block;
    frame_->starts[i] = plan.blocks_[block].overwrites >= 0 ? own_starts_[block] : allocate(plan.blocks_[block].bytes);
    copy_array(array_of(inputs[i]), carry(i));
    own_starts_[block] = nullptr;
  }
}

void Repetition::run(std::span<const Array> places) {
  std::vector<std::byte*>& starts = frame_->starts;
  for (size_t i = 0; i < places.size(); ++i) {
    const Plan::Slot& slot = output(carries_ + i);
    const Plan::Block& block = plan_.blocks_[slot.block];
    const bool is_free = block.kind == BlockKind::result && own_starts_[slot.block] != nullptr;
    if (is_free && slot.offset == 0 && block.bytes == places[i].bytes() && slot.layout.strides == places[i].strides &&
        block.device == places[i].device)
      starts[slot.block] = places[i].data;
  }
  plan_.point_arrays(*frame_);
  plan_.run_steps(*frame_, 0, plan_.steps_.size());
  Arrays::List sources;
  Arrays::List destinations;
  for (size_t i = 0; i < places.size(); ++i) {
    const Array& found = frame_->arrays[plan_.outputs_[carries_ + i]];
    if (found.data == places[i].data || found.count() == 0) continue;
    if (found.device.is_cpu() && places[i].device.is_cpu() && found.strides == places[i].strides &&
        has_no_gaps(found)) {
      std::memcpy(places[i].data, found.data, found.bytes());
    } else {
      sources.push_back(&found);
      destinations.push_back(&places[i]);
    }
  }
  copy_arrays(sources, destinations);
  for (size_t i = 0; i < carries_; ++i) std::swap(starts[i], starts[output(i).block]);
}

Array Repetition::carry(size_t index) const {
  Array array = plan_.slots_[index].layout;
  array.data = frame_->starts[index];
  return array;
}

}  // namespace brim::detail
