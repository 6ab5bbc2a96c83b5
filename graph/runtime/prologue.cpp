#include "brim/graph/runtime/prologue.h"

#include "brim/framework/runtime/shared_memory.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

/// Equal for graphs that compute the same, however their values are numbered.
std::string fingerprint(const Dataflow& flow) {
  std::unordered_map<ValueId, size_t> numbers;
  std::string key;
  const auto define = [&](ValueId id) {
    numbers.emplace(id, numbers.size());
    key += text("{} {};", flow.values[id], flow.values[id].strides);
  };
  for (const NamedValue& input : flow.inputs) define(input.value);
  for (const auto& [tensor, id] : flow.constants) {
    define(id);
    const Array& array = array_of(tensor);
    const bool is_number =
        array.device.is_cpu() && std::ranges::count(array.strides, 0) == array.rank() && array.count() > 0;
    key += is_number ? std::string(array.as<const char>(), item_size(array.dtype)) : text("{}", tensor.data());
  }
  for (const Node& node : flow.nodes) {
    for (const ValueId id : node.inputs) key += text("{},", numbers.at(id));
    key += fingerprint(*node.op, layouts_of(flow, node.inputs));
    for (const ValueId id : node.outputs) define(id);
  }
  for (const NamedValue& output : flow.outputs) key += text("{},", numbers.at(output.value));
  return key;
}

}  // namespace

// Exact, because the other passes could change the layouts that the plan expects of its invariant values.
Prologue::Prologue(Dataflow flow, std::vector<size_t> positions)
    : positions_(std::move(positions)), plan_(Draft{.flow = std::move(flow), .exact = true}) {}

std::shared_ptr<const Tensors> Prologue::values(const Tensors& inputs) const {
  const auto is_unchanged = [&](size_t position, const Tensor& seen) {
    return array_of(inputs[position]).data == array_of(seen).data;
  };
  uint64_t loans = 0;
  bool is_shared = false;
  for (const size_t position : positions_) {
    loans += loan_count(inputs[position]);
    is_shared = is_shared || may_change(inputs[position]);
  }
  const std::lock_guard lock(mutex_);
  if (values_ && !is_shared && loans == loans_ && std::ranges::equal(positions_, seen_, is_unchanged)) return values_;
  loans_ = is_shared ? UINT64_MAX : loans;
  values_ = nullptr;
  seen_.clear();
  for (const size_t position : positions_) seen_.push_back(with_history(inputs[position]));
  return values_ = std::make_shared<const Tensors>(plan_.run(seen_));
}

Tensors Prologue::compute(const Tensors& inputs) const {
  Tensors used;
  for (const size_t position : positions_) used.push_back(inputs[position]);
  return plan_.run(used);
}

std::shared_ptr<const Prologue> ProloguePool::get(Dataflow flow) {
  const std::vector<bool> is_used = remove_dead_code(flow);
  std::vector<size_t> positions;
  for (size_t i = 0; i < flow.inputs.size(); ++i) {
    if (is_used[flow.inputs[i].value]) positions.push_back(i);
  }
  std::erase_if(flow.inputs, [&](const NamedValue& input) { return !is_used[input.value]; });
  const std::string key = text("{} {}:{}", disabled_passes(), comma_separated(positions), fingerprint(flow));

  const std::lock_guard lock(mutex_);
  std::erase_if(prologues_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const Prologue> prologue = prologues_[key].lock();
  if (!prologue) prologues_[key] = prologue = std::make_shared<Prologue>(std::move(flow), std::move(positions));
  return prologue;
}

}  // namespace brim::detail
