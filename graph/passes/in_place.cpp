// Lets a kernel write over an input that nothing reads afterwards, which is then in the cache already.

#include <numeric>

#include "brim/graph/passes/passes.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/program.h"

namespace brim::detail {
namespace {

/// True if the output's element is computed after the last look at the input's.
bool reads_before_it_writes(const Program& program, int input, int output) {
  const Result& stored = program.results()[output];
  const auto& code = program.code();
  const auto is_input = [&](int i) { return i >= 0 && code[i].opcode == Opcode::load && code[i].input == input; };
  for (int i = stored.value + 1; i < std::ssize(code); ++i) {
    if (is_input(i) || std::ranges::any_of(code[i].operands, is_input)) return false;
  }
  return !stored.reduction && code[stored.value].opcode != Opcode::load &&
         std::ranges::none_of(program.results(), [&](const Result& result) { return is_input(result.value); });
}

class Reuse {
 public:
  explicit Reuse(Draft& draft)
      : draft_(draft), flow_(draft.flow), owners_(flow_.values.size()), last_reader_(flow_.values.size(), -1) {
    std::iota(owners_.begin(), owners_.end(), 0);
    for (const auto& [value, alias] : draft.aliases) owners_[value] = alias.base;
    for (int i = 0; i < std::ssize(flow_.nodes); ++i) {
      const Node& node = flow_.nodes[i];
      const bool is_view = view_offset(flow_, node).has_value();
      if (is_view) owners_[node.outputs[0]] = owners_[node.inputs[0]];
      for (const ValueId id : node.inputs) last_reader_[owners_[id]] = i;
      programs_.push_back(program_of(*node.op, layouts_of(flow_, node.inputs)));
      // Off the CPU, a sum may need memory for its parts.
      const bool is_on_cpu = flow_.values[node.outputs[0]].device.is_cpu();
      if (!is_view && (programs_.back().results().empty() || (!is_on_cpu && programs_.back().reduces())))
        last_fallible_ = i;
      has_device_ = has_device_ || !is_on_cpu;
    }
    for (const NamedValue& output : flow_.outputs) last_reader_[owners_[output.value]] = forever;
  }

  void run() {
    std::unordered_map<ValueId, Chain> chains;  // by the intermediate that each ends in
    std::unordered_map<ValueId, Update> updates;
    for (const Update& update : draft_.updates) updates.emplace(flow_.outputs[update.output].value, update);
    for (int i = 0; i < std::ssize(flow_.nodes); ++i) {
      const Node& node = flow_.nodes[i];
      for (int k = 0; k < std::ssize(node.outputs); ++k) {
        const ValueId id = node.outputs[k];
        if (owners_[id] != id) continue;
        const Capabilities capabilities = capabilities_of(*node.op, layouts_of(flow_, node.inputs));
        Chain& chain = chains[id] = {i, k, capabilities.save_part != nullptr};
        if (last_reader_[id] != forever || capabilities.writes_a_part) {
          const auto base =
              std::ranges::find_if(node.inputs, [&](ValueId x) { return chains.contains(x) && claim(i, x, k); });
          if (base != node.inputs.end()) {
            draft_.aliases.emplace(id, Alias{*base, 0, flow_.values[id].strides});
            chain = {chains[*base].node, chains[*base].output, chain.can_be_undone && chains[*base].can_be_undone};
          }
        }
        // A failed call changes no state. So a cell changes in place once nothing can fail, or in ways that can be
        // undone.
        const auto update = updates.find(id);
        // In a replay the CPU's steps come before all others, which may still fail.
        const bool runs_early = has_device_ && flow_.values[id].device.is_cpu();
        const bool is_safe =
            draft_.updates_carries || (!runs_early && (chain.node > last_fallible_ || chain.can_be_undone));
        if (update != updates.end() && is_safe &&
            claim(chain.node, flow_.inputs[update->second.input].value, chain.output)) {
          draft_.overwrites.push_back(update->second);
        }
      }
    }
  }

 private:
  /// Values that follow one another in one piece of memory, and the first output among them.
  struct Chain {
    int node;
    int output;
    bool can_be_undone;
  };

  static constexpr int forever = std::numeric_limits<int>::max();

  /// If node `index` can write its output `k` over `base`: reserves that, and returns true.
  bool claim(int index, ValueId base, int k) {
    const Node& node = flow_.nodes[index];
    const Array& from = flow_.values[base];
    const Array& to = flow_.values[node.outputs[k]];
    const auto shares = [&](ValueId id) { return owners_[id] == base; };
    if (last_reader_[base] != index || from.device != to.device || from.dtype != to.dtype || from.sizes != to.sizes ||
        from.strides != to.strides || std::ranges::count_if(node.inputs, shares) != 1) {
      return false;
    }
    const auto input = static_cast<int>(std::ranges::find(node.inputs, base) - node.inputs.begin());
    if (input == std::ssize(node.inputs) || !(is_overwritable(node, input) || is_loaded_first(index, input, k)))
      return false;
    last_reader_[base] = -1;
    return true;
  }

  bool is_loaded_first(int index, int input, int k) const {
    return !programs_[index].results().empty() && reads_before_it_writes(programs_[index], input, k);
  }

  bool is_overwritable(const Node& node, int input) const {
    return capabilities_of(*node.op, layouts_of(flow_, node.inputs)).overwritable_input == input;
  }

  Draft& draft_;
  const Dataflow& flow_;
  std::vector<ValueId> owners_;   // of each value's memory
  std::vector<int> last_reader_;  // of each owner's memory
  std::vector<Program> programs_;
  int last_fallible_ = -1;
  bool has_device_ = false;
};

}  // namespace

void reuse_memory(Draft& draft) { Reuse(draft).run(); }

}  // namespace brim::detail
