// Joins the elementwise nodes and reductions that run over one shape into single programs.
//
// A group stays open until a node outside it needs one of its values. So no open group depends on another, any two can
// merge without making a cycle, and one sweep does it all.

#include "brim/framework/util/check.h"

#include "brim/graph/passes/rewriter.h"
#include "brim/graph/plan_hooks.h"

namespace brim::detail {
namespace {

// A program's tiles should fit the first-level cache, and its values a GPU's registers.
constexpr int64_t max_instructions = 160;
constexpr size_t max_nodes = 48;
constexpr int no_group = -1;

/// What nodes must share to be in one program.
struct Space {
  Ints sizes;
  Device device;
  std::optional<Ints> reduced_sizes;
};

struct Group {
  Space space;
  std::vector<int> nodes;
  ProgramSize size;
};

class Fusion {
 public:
  explicit Fusion(Draft& draft)
      : flow_(draft.flow),
        exact_(draft.exact),
        readers_(flow_.values.size()),
        is_output_(flow_.values.size()),
        is_ready_(flow_.values.size(), true),
        is_reduced_(flow_.values.size()),
        group_of_(flow_.values.size(), no_group),
        is_placed_(flow_.nodes.size()) {
    for (const NamedValue& output : flow_.outputs) is_output_[output.value] = true;
    for (const auto& [tensor, id] : flow_.constants) constants_.emplace(id, tensor);
    for (int i = 0; i < std::ssize(flow_.nodes); ++i) {
      const Node& node = flow_.nodes[i];
      for (const ValueId id : node.inputs) readers_[id].push_back(i);
      programs_.push_back(program_of(*node.op, layouts_of(flow_, node.inputs)));
      spaces_.push_back(space_of(node, programs_.back()));
      for (size_t k = 0; k < node.outputs.size(); ++k) {
        is_ready_[node.outputs[k]] = false;
        is_reduced_[node.outputs[k]] = spaces_.back() && programs_.back().results()[k].reduction;
      }
    }
  }

  void run() {
    for (int i = 0; i < std::ssize(flow_.nodes); ++i) {
      if (!is_placed_[i]) spaces_[i] ? place_in_group(i) : place_alone(i);
    }
    for (int group = 0; group < std::ssize(groups_); ++group) close(group);
    flow_.nodes = std::move(result_);
    remove_dead_code(flow_);
  }

 private:
  std::optional<Space> space_of(const Node& node, const Program& program) const {
    // The order of a sum depends on the other arguments of its program.
    if (program.results().empty() || (exact_ && program.reduces())) return {};
    Space space{flow_.values[node.outputs[0]].sizes, flow_.values[node.outputs[0]].device};
    for (const ValueId id : node.inputs) space.sizes = broadcast_sizes("fusion", space.sizes, flow_.values[id].sizes);
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      if (program.results()[k].reduction) space.reduced_sizes = flow_.values[node.outputs[k]].sizes;
    }
    return element_count("fusion", space.sizes) > 0 ? std::optional(space) : std::nullopt;
  }

  Group group_for(int node) const { return {*spaces_[node], {node}, programs_[node].size()}; }

  static bool can_merge(const Group& a, const Group& b) {
    const Space& x = a.space;
    const Space& y = b.space;
    const ProgramSize size = a.size + b.size;
    const auto can_fuse = plan_hooks(x.device).can_fuse;
    return x.sizes == y.sizes && x.device == y.device &&
           (!x.reduced_sizes || !y.reduced_sizes || x.reduced_sizes == y.reduced_sizes) &&
           size.instructions <= max_instructions && a.nodes.size() + b.nodes.size() <= max_nodes &&
           (can_fuse == nullptr || can_fuse(size, x.sizes));
  }

  static void merge(Group& into, Group other) {
    into.nodes.insert(into.nodes.end(), other.nodes.begin(), other.nodes.end());
    into.size = into.size + other.size;
    if (other.space.reduced_sizes) into.space.reduced_sizes = other.space.reduced_sizes;
  }

  void claim(int group, int node) {
    is_placed_[node] = true;
    for (const ValueId id : flow_.nodes[node].outputs) group_of_[id] = group;
  }

  void place_in_group(int node) {
    is_placed_[node] = true;
    const std::vector<ValueId>& inputs = flow_.nodes[node].inputs;
    for (const ValueId id : inputs) {
      if (is_reduced_[id]) close(group_of_[id]);
    }
    Group joined = group_for(node);
    for (const ValueId id : inputs) {
      if (group_of_[id] == no_group || groups_[group_of_[id]].nodes.empty()) continue;
      Group& open = groups_[group_of_[id]];
      can_merge(joined, open) ? merge(joined, std::exchange(open, {})) : close(group_of_[id]);
    }
    const auto group = static_cast<int>(groups_.size());
    for (const int member : joined.nodes) claim(group, member);
    groups_.push_back(std::move(joined));
  }

  void place_alone(int node) {
    is_placed_[node] = true;
    for (const ValueId id : flow_.nodes[node].inputs) close(group_of_[id]);
    // A group that can grow no more runs now, while its inputs are in the cache and before they take up room.
    for (; next_unchecked_ < std::ssize(groups_); ++next_unchecked_) {
      if (!can_grow(groups_[next_unchecked_])) close(next_unchecked_);
    }
    emit(flow_.nodes[node]);
  }

  bool can_grow(const Group& group) const {
    return std::ranges::any_of(group.nodes, [&](int member) {
      return std::ranges::any_of(flow_.nodes[member].outputs, [&](ValueId id) {
        return !is_reduced_[id] &&
               std::ranges::any_of(readers_[id], [&](int reader) { return could_join(group, reader); });
      });
    });
  }

  bool could_join(const Group& group, int node) const {
    return !is_placed_[node] && spaces_[node] && can_merge(group, group_for(node));
  }

  /// Takes in the later reductions that have all their inputs, each of which would be one more pass over memory.
  void absorb_reductions(int index) {
    Group& group = groups_[index];
    const auto is_at_hand = [&](ValueId id) { return is_ready_[id] || (group_of_[id] == index && !is_reduced_[id]); };
    for (size_t i = 0; i < group.nodes.size(); ++i) {
      for (const ValueId id : flow_.nodes[group.nodes[i]].outputs) {
        for (const int reader : readers_[id]) {
          if (!could_join(group, reader) || !spaces_[reader]->reduced_sizes) continue;
          if (!std::ranges::all_of(flow_.nodes[reader].inputs, is_at_hand)) continue;
          merge(group, group_for(reader));
          claim(index, reader);
        }
      }
    }
  }

  void close(int index) {
    if (index == no_group || groups_[index].nodes.empty()) return;
    absorb_reductions(index);
    std::vector<int> members = std::exchange(groups_[index], {}).nodes;
    std::ranges::sort(members);
    emit(members.size() == 1 ? flow_.nodes[members[0]] : fused(members));
  }

  void emit(Node node) {
    for (const ValueId id : node.outputs) is_ready_[id] = true;
    result_.push_back(std::move(node));
  }

  Term load(ValueId id, Program& program, Node& node) const {
    const Array& layout = flow_.values[id];
    const auto constant = constants_.find(id);
    if (constant != constants_.end() && layout.rank() == 0 && layout.device.is_cpu() && is_floating(layout.dtype)) {
      return program.constant(constant->second.item<double>(), layout.dtype);
    }
    node.inputs.push_back(id);
    return program.load(static_cast<int>(node.inputs.size() - 1), layout.dtype);
  }

  Node fused(const std::vector<int>& members) const {
    Node node{.origin = flow_.nodes[members.back()].origin};
    LaidOutProgram op;
    std::unordered_map<ValueId, Term> term_of;
    std::vector<std::string_view> names;
    const auto is_outside = [&](int reader) { return !std::ranges::binary_search(members, reader); };
    for (const int member : members) {
      const Node& part = flow_.nodes[member];
      if (std::ranges::find(names, part.op->name()) == names.end()) names.push_back(part.op->name());
      std::vector<Term> terms;
      for (const Instruction& step : programs_[member].code()) {
        if (step.opcode != Opcode::load) {
          terms.push_back(op.body.append(step, terms));
          continue;
        }
        const ValueId id = part.inputs[step.input];
        if (!term_of.contains(id)) term_of.emplace(id, load(id, op.body, node));
        terms.push_back(term_of.at(id));
      }
      for (size_t k = 0; k < part.outputs.size(); ++k) {
        const ValueId id = part.outputs[k];
        const auto& [value, reduction] = programs_[member].results()[k];
        term_of.emplace(id, terms[value]);
        if (!is_output_[id] && std::ranges::none_of(readers_[id], is_outside)) continue;
        reduction ? op.body.reduce(*reduction, terms[value]) : op.body.store(terms[value]);
        op.layouts.push_back(layout_for(id));
        node.outputs.push_back(id);
      }
    }
    op.of = comma_separated(names);
    node.op = std::make_shared<DefinedOp<LaidOutProgram>>(std::move(op));
    return node;
  }

  /// A value that only convolutions read is written channels-last, which saves each of them a copy.
  Array layout_for(ValueId id) const {
    const Array& layout = flow_.values[id];
    const auto convolves_it = [&](int reader) {
      const Node& node = flow_.nodes[reader];
      if (node.inputs.size() < 2 || node.inputs[0] != id) return false;
      return capabilities_of(*node.op, layouts_of(flow_, node.inputs)).prefers_channels_last;
    };
    if (is_output_[id] || is_reduced_[id] || !std::ranges::all_of(readers_[id], convolves_it)) return layout;
    return dense_array("fusion", layout.dtype, layout.device, layout.sizes, channels_last_order(layout.rank()));
  }

  Dataflow& flow_;
  bool exact_;
  // By value.
  std::vector<std::vector<int>> readers_;
  std::vector<bool> is_output_;
  std::vector<bool> is_ready_;
  std::vector<bool> is_reduced_;
  std::vector<int> group_of_;
  std::unordered_map<ValueId, Tensor> constants_;
  // By node.
  std::vector<bool> is_placed_;
  std::vector<Program> programs_;
  std::vector<std::optional<Space>> spaces_;

  std::deque<Group> groups_;  // one that is closed or merged has no nodes
  int next_unchecked_ = 0;
  std::vector<Node> result_;
};

}  // namespace

void fuse_programs(Draft& draft) {
  Fusion(draft).run();
  Rewriter::lay_out(draft);
}

}  // namespace brim::detail
