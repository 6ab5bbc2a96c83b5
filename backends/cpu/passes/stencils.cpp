// Joins a chain of programs that read slices of a pad into one `TiledStencil`, so that no padded grid is made, and a
// tile goes through all the steps while it is in the cache:
//
//   u -> pad -> slices -> program -> pad -> slices -> program

#include "brim/backends/cpu/passes/passes.h"
#include "brim/backends/cpu/passes/tiled_stencil.h"

namespace brim::detail::cpu {
namespace {

/// A smaller grid is in the cache anyway.
constexpr int64_t min_grid_elements = 1 << 15;
constexpr size_t max_stages = 16;

/// What an input of a program is, at each position: `value` at a shift, with the strips of the pad `padded`.
struct ShiftedValue {
  ValueId value;
  Ints shift;
  ValueId padded = no_value;
  std::vector<TiledStencil::Strip> strips = {};
};

/// Puts a pad's strips before those of `found`, and takes its widths off the shift. False if it is no plain pad.
bool add_strips(const Gather& gather, const Ints& inner, const Ints& outer, ShiftedValue& found) {
  std::vector<TiledStencil::Strip> strips;
  for (int axis = 0; axis < std::ssize(inner); ++axis) {
    const AxisMap& map = gather.maps[axis];
    const auto whole =
        std::ranges::find_if(map, [&](const Run& run) { return run == Run{.to = run.to, .length = inner[axis]}; });
    if (whole == map.end()) return false;
    if (outer[axis] == inner[axis]) continue;
    if (std::ranges::count(found.strips, axis, &TiledStencil::Strip::axis) > 0) return false;
    found.shift[axis] -= whole->to;
    int64_t covered = 0;
    for (Run run : map) {
      if (run.to_step != 1) return false;
      covered += run.length;
      run.to -= whole->to;
      if (run.to != 0) strips.push_back({axis, run});
    }
    if (covered == outer[axis]) continue;
    if (map.size() > 1) return false;
    for (const Run& run : {Run{.to = -whole->to, .length = whole->to},
                           Run{.to = inner[axis], .length = outer[axis] - inner[axis] - whole->to}}) {
      if (run.length > 0) strips.push_back({axis, run, gather.fill});
    }
  }
  found.strips.insert(found.strips.begin(), strips.begin(), strips.end());
  return true;
}

class StencilChains {
 public:
  explicit StencilChains(Dataflow& flow)
      : flow_(flow), producers_(flow.values.size()), is_from_chain_(flow.values.size()) {
    for (const Node& node : flow.nodes) {
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
  }

  void run() {
    for (const Node& node : flow_.nodes) {
      if (join(node)) continue;
      const bool reads_chain = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_from_chain_[id]; });
      if (view_offset(flow_, node) || gather_of(node)) {
        is_from_chain_[node.outputs[0]] = reads_chain;
        (reads_chain ? chain_.nodes : nodes_).push_back(node);
        continue;
      }
      close();
      if (!join(node)) nodes_.push_back(node);
    }
    close();
    if (std::ranges::none_of(nodes_, definition_if<TiledStencil>)) return;
    flow_.nodes = std::move(nodes_);
    remove_dead_code(flow_);
    keep_read_outputs();
  }

 private:
  struct Chain {
    TiledStencil op;
    /// For each field. The second is the pad that it is read through.
    std::vector<std::pair<ValueId, ValueId>> values;
    /// Its programs, and the views and pads of their results.
    std::vector<Node> nodes;
    int shifted_stages = 0;
    double cost = 0;
  };

  std::optional<Gather> gather_of(const Node& node) const {
    if (node.inputs.size() != 1) return {};
    std::optional<Gather> gather = capabilities_of(*node.op, layouts_of(flow_, node.inputs)).gather;
    return gather && !gather->is_adjoint ? gather : std::nullopt;
  }

  /// With no shift unless `id` is a slice of a pad that has its sizes again.
  ShiftedValue look_through(ValueId id, const Ints& sizes) const {
    ShiftedValue plain{id, Ints(sizes.size(), 0)};
    const Array& seen = flow_.values[id];
    if (seen.sizes != sizes) return plain;
    ShiftedValue found = plain;
    int64_t offset = 0;
    for (std::optional<int64_t> step; producers_[id] && (step = view_offset(flow_, *producers_[id]));) {
      offset += *step;
      id = producers_[id]->inputs[0];
    }
    const Array& padded = flow_.values[id];
    if (padded.dtype != seen.dtype || padded.rank() != seen.rank() || !is_dense(padded, memory_order(padded)))
      return plain;
    for (const int64_t axis : memory_order(padded)) {
      if (sizes[axis] > 1 && seen.strides[axis] != padded.strides[axis]) return plain;
      found.shift[axis] = padded.sizes[axis] > 1 ? offset / padded.strides[axis] : 0;
      offset -= found.shift[axis] * padded.strides[axis];
      if (found.shift[axis] + sizes[axis] > padded.sizes[axis]) return plain;
    }
    found.padded = id;
    for (; flow_.values[id].sizes != sizes; id = producers_[id]->inputs[0]) {
      const std::optional<Gather> gather = producers_[id] ? gather_of(*producers_[id]) : std::nullopt;
      if (!gather || !add_strips(*gather, flow_.values[producers_[id]->inputs[0]].sizes, flow_.values[id].sizes, found))
        return plain;
    }
    found.value = id;
    return found.strips.empty() ? plain : found;
  }

  /// False if the chain cannot give that.
  bool add_read(Chain& chain, const ShiftedValue& read) const {
    const auto known = std::ranges::find(chain.values, read.value, &std::pair<ValueId, ValueId>::first);
    const auto field = static_cast<int>(known - chain.values.begin());
    if (known == chain.values.end()) {
      if (is_from_chain_[read.value]) return false;
      const Array& layout = flow_.values[read.value];
      const auto inputs = std::ranges::count_if(chain.op.fields, [](const auto& x) { return x.input >= 0; });
      chain.op.fields.push_back(
          {.dtype = layout.dtype, .input = static_cast<int>(inputs), .is_number = layout.count() == 1});
      chain.values.emplace_back(read.value, no_value);
    }
    if (read.padded != no_value) {
      const ValueId before = std::exchange(chain.values[field].second, read.padded);
      if (before != no_value && before != read.padded) return false;
      chain.op.fields[field].strips = read.strips;
    }
    chain.op.stages.back().reads.push_back({field, read.shift});
    return true;
  }

  /// A chain starts with a program that reads a pad, and grows while that lowers its cost.
  bool join(const Node& node) {
    const Array& result = flow_.values[node.outputs[0]];
    if (!result.device.is_cpu() || result.count() < min_grid_elements || view_offset(flow_, node)) return false;
    const Program program = program_of(*node.op, layouts_of(flow_, node.inputs));
    const bool is_first = chain_.op.stages.empty();
    if (program.results().empty() || program.reduces() || chain_.op.stages.size() == max_stages ||
        (!is_first && result.sizes != chain_.op.grid.sizes)) {
      return false;
    }
    Chain longer = chain_;
    if (is_first) longer.op.grid = result;
    longer.op.stages.push_back({program, {}, {}});
    bool is_shifted = false;
    for (const ValueId id : node.inputs) {
      const ShiftedValue read = look_through(id, result.sizes);
      is_shifted = is_shifted || read.padded != no_value;
      if (!add_read(longer, read)) return false;
    }
    if (is_first && !is_shifted) return false;
    for (const ValueId id : node.outputs) {
      longer.op.stages.back().writes.push_back(static_cast<int>(longer.op.fields.size()));
      longer.op.fields.push_back({.dtype = flow_.values[id].dtype});
      longer.values.emplace_back(id, no_value);
    }
    const double cost = longer.op.cost();
    // The cost jumps a little whenever the tiles change.
    if (!is_first && cost > 1.1 * chain_.cost) return false;
    longer.cost = is_first ? cost : std::min(cost, chain_.cost);
    longer.shifted_stages += is_shifted ? 1 : 0;
    longer.nodes.push_back(node);
    for (const ValueId id : node.outputs) is_from_chain_[id] = true;
    chain_ = std::move(longer);
    return true;
  }

  void close() {
    Chain chain = std::exchange(chain_, {});
    for (const Node& node : chain.nodes) {
      for (const ValueId id : node.outputs) is_from_chain_[id] = false;
    }
    if (chain.shifted_stages < 2 || chain.cost > max_cost) {
      nodes_.insert(nodes_.end(), chain.nodes.begin(), chain.nodes.end());
      return;
    }
    Node whole{.op = std::make_shared<DefinedOp<TiledStencil>>(chain.op), .origin = chain.nodes[0].origin};
    for (size_t i = 0; i < chain.values.size(); ++i)
      (chain.op.fields[i].input >= 0 ? whole.inputs : whole.outputs).push_back(chain.values[i].first);
    nodes_.push_back(whole);
    for (const Node& node : chain.nodes) {
      if (std::ranges::count(whole.outputs, node.outputs[0]) == 0) nodes_.push_back(node);
    }
  }

  /// Only now is it known which pads are gone, and so which fields nothing else reads.
  void keep_read_outputs() {
    std::vector<bool> is_read(flow_.values.size());
    for (const NamedValue& output : flow_.outputs) is_read[output.value] = true;
    for (const Node& node : flow_.nodes) {
      for (const ValueId id : node.inputs) is_read[id] = true;
    }
    for (Node& node : flow_.nodes) {
      if (definition_if<TiledStencil>(node) == nullptr) continue;
      TiledStencil op = *definition_if<TiledStencil>(node);
      const std::vector<ValueId> all = std::exchange(node.outputs, {});
      auto id = all.begin();
      for (TiledStencil::Field& field : op.fields) {
        if (field.input >= 0 || !is_read[*id++]) continue;
        field.output = static_cast<int>(node.outputs.size());
        node.outputs.push_back(id[-1]);
        op.layouts.push_back(flow_.values[id[-1]]);
      }
      op.stage_count = std::ssize(op.stages);
      node.op = std::make_shared<DefinedOp<TiledStencil>>(std::move(op));
    }
  }

  /// A program by itself takes about so long, on a grid that is not in the cache.
  static constexpr double max_cost = 3;

  Dataflow& flow_;
  std::vector<const Node*> producers_;
  std::vector<bool> is_from_chain_;
  Chain chain_;
  std::vector<Node> nodes_;
};

}  // namespace

void tile_stencils(Draft& draft) {
  const auto is_grid = [](const Array& value) { return value.count() >= min_grid_elements; };
  if (std::ranges::any_of(draft.flow.values, is_grid)) StencilChains(draft.flow).run();
}

}  // namespace brim::detail::cpu
