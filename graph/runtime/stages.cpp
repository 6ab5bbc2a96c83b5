#include "brim/graph/runtime/stages.h"

#include <unordered_map>

#include "brim/framework/invoke.h"

namespace brim::detail {
namespace {

/// Copies the parts of a graph that make one stage, and numbers their values from 0.
class StageBuilder {
 public:
  struct Whole {
    const Dataflow& flow;
    std::unordered_map<ValueId, const Constant*> constants;
    std::unordered_map<ValueId, const CellValue*> reads;
    std::unordered_map<ValueId, std::string> names;
  };

  explicit StageBuilder(const Whole& whole) : whole_(whole) { stage_.flow.device = whole.flow.device; }

  void add(Node node) {
    for (ValueId& id : node.inputs) id = use(id);
    for (DimSource& dim : node.dims) dim.value = use(dim.value);
    for (ValueId& id : node.outputs) id = define(id);
    stage_.flow.nodes.push_back(std::move(node));
  }

  void add(const Guard& guard) { stage_.flow.guards.push_back({use(guard.value), guard.expected}); }

  /// A value for a later stage. One that passes no gradient on would put this stage on the tape for nothing.
  void hand_over(ValueId id, bool passes_gradient) {
    ValueId own = use(id);
    if (!passes_gradient) {
      stage_.flow.values.emplace_back();
      const auto detached = static_cast<ValueId>(stage_.flow.values.size() - 1);
      stage_.flow.nodes.push_back({make_op("detach", {}), {std::exchange(own, detached)}, {detached}});
    }
    stage_.flow.outputs.push_back({"later", own});
    stage_.outputs.push_back(id);
  }

  void add_sinks() {
    for (const auto& [name, value] : whole_.flow.outputs) stage_.flow.outputs.push_back({name, use(value)});
    for (CellValue write : whole_.flow.writes) {
      if (write.value != no_value) write.value = use(write.value);
      stage_.flow.writes.push_back(write);
    }
  }

  Stage finish() {
    stage_.sources.insert(stage_.sources.end(), reads_.begin(), reads_.end());
    return std::move(stage_);
  }

 private:
  ValueId define(ValueId id) {
    stage_.flow.values.push_back(whole_.flow.values[id]);
    return ids_[id] = static_cast<ValueId>(stage_.flow.values.size() - 1);
  }

  ValueId use(ValueId id) {
    if (const auto known = ids_.find(id); known != ids_.end()) return known->second;
    const ValueId own = define(id);
    if (whole_.constants.contains(id)) {
      stage_.flow.constants.push_back({whole_.constants.at(id)->tensor, own});
    } else if (whole_.reads.contains(id)) {
      stage_.flow.reads.push_back({whole_.reads.at(id)->cell, own});
      reads_.push_back(id);
    } else {
      stage_.flow.inputs.push_back({whole_.names.contains(id) ? whole_.names.at(id) : "", own});
      stage_.sources.push_back(id);
    }
    return own;
  }

  const Whole& whole_;
  Stage stage_;
  std::unordered_map<ValueId, ValueId> ids_;
  std::vector<ValueId> reads_;
};

}  // namespace

std::vector<Stage> split_into_stages(const Dataflow& flow) {
  if (!takes_sizes_from_data(flow)) return {};
  StageBuilder::Whole whole{flow};
  for (const Constant& constant : flow.constants) whole.constants[constant.value] = &constant;
  for (const CellValue& read : flow.reads) whole.reads[read.value] = &read;
  for (const auto& [name, value] : flow.inputs) whole.names[value] = name;

  std::vector<StageBuilder> builders{StageBuilder(whole)};
  std::vector<size_t> made_in(flow.values.size());
  std::vector<size_t> last_read_in(flow.values.size());
  for (const Node& node : flow.nodes) {
    builders.back().add(node);
    for (const ValueId id : node.inputs) last_read_in[id] = builders.size() - 1;
    for (const DimSource& dim : node.dims) last_read_in[dim.value] = builders.size() - 1;
    for (const ValueId id : node.outputs) made_in[id] = builders.size() - 1;
    if (node.op->traits().gives_size_from_data) builders.emplace_back(whole);
  }
  builders.back().add_sinks();
  for (const ValueId id : flow.sinks()) last_read_in[id] = builders.size() - 1;
  for (const Guard& guard : flow.guards) builders[made_in[guard.value]].add(guard);

  std::vector<bool> passes_gradient(flow.values.size());
  for (const NamedValue& output : flow.outputs) passes_gradient[output.value] = true;
  for (auto node = flow.nodes.rbegin(); node != flow.nodes.rend(); ++node) {
    const bool passes = !node->no_grad && node->op->is_differentiable() &&
                        std::ranges::any_of(node->outputs, [&](ValueId id) { return passes_gradient[id]; });
    for (const ValueId id : node->inputs) passes_gradient[id] = passes_gradient[id] || passes;
    for (const ValueId id : node->outputs) {
      if (last_read_in[id] > made_in[id]) builders[made_in[id]].hand_over(id, passes_gradient[id]);
    }
  }

  std::vector<Stage> stages;
  for (StageBuilder& builder : builders) {
    Stage& stage = stages.emplace_back(builder.finish());
    std::ranges::copy_if(stage.sources, std::back_inserter(stage.last_uses),
                         [&](ValueId id) { return last_read_in[id] < stages.size(); });
  }
  return stages;
}

}  // namespace brim::detail
