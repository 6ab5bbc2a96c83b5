// Computes a cheap value again for a late reader, and does not store it, if its one large input is kept until then
// anyway. A backward pass keeps a norm's input, so it need not keep the norm's result for the activation's gradient.
// What comes of 8-bit codes is always computed again, since they take a quarter of the room.

#include "brim/graph/passes/passes.h"
#include "brim/ops/program.h"

namespace brim::detail {
namespace {

constexpr int64_t min_recomputed_bytes = 128 << 10;
constexpr int64_t max_recomputed_steps = 4;

/// The only input that is as large as the result, if the node is a little arithmetic on that. Otherwise `no_value`.
ValueId source_if_cheap(const Dataflow& flow, const Node& node, const Program& program) {
  const Array& result = flow.values[node.outputs[0]];
  if (program.results().size() != 1 || program.reduces() || result.bytes() < min_recomputed_bytes) return no_value;
  int64_t steps = 0;
  for (const Instruction& step : program.code()) {
    if (step.opcode <= Opcode::cast) continue;
    if (step.opcode < Opcode::add || step.opcode > Opcode::multiply || ++steps > max_recomputed_steps) return no_value;
  }
  const auto is_large = [&](ValueId id) { return 8 * flow.values[id].count() > result.count(); };
  if (std::ranges::count_if(node.inputs, is_large) != 1) return no_value;
  const ValueId source = *std::ranges::find_if(node.inputs, is_large);
  return flow.values[source].bytes() <= result.bytes() ? source : no_value;
}

bool widens_codes(const Dataflow& flow, const Node& node, ValueId source) {
  const DType dtype = flow.values[source].dtype;
  return (dtype == int8 || dtype == uint8) && flow.values[node.outputs[0]].dtype == float32 && node.inputs.size() == 1;
}

struct Life {
  const Node* maker = nullptr;
  ValueId source = no_value;
  /// Counted in the kernels that are no programs, across which nothing fuses.
  int born = 0;
  int last_read = 0;
  /// Where it was last computed, and as what.
  int renewed = 0;
  ValueId copy = no_value;
  /// From the codes, if it comes of such: a cast, a zero point and a scale.
  int steps = 0;
};

}  // namespace

void rematerialize(Draft& draft) {
  Dataflow& flow = draft.flow;
  std::vector<Life> lives(flow.values.size());
  std::vector<int> times;
  int time = 0;
  for (const Node& node : flow.nodes) {
    const Program program = program_of(*node.op, layouts_of(flow, node.inputs));
    const bool is_view = view_offset(flow, node).has_value();
    const bool fuses = !program.results().empty() && !is_view;
    times.push_back(fuses || is_view ? time : ++time);
    for (const ValueId id : node.inputs) {
      lives[id].last_read = time;
      if (!fuses) lives[id].source = no_value;  // it is stored in any case
    }
    if (!fuses) continue;
    const ValueId source = source_if_cheap(flow, node, program);
    const bool is_decoded = source != no_value && (widens_codes(flow, node, source) || lives[source].steps % 3 > 0);
    lives[node.outputs[0]] = {
        &node, source, time, time, time, node.outputs[0], is_decoded ? lives[source].steps + 1 : 0};
  }
  for (const NamedValue& output : flow.outputs) lives[output.value].source = no_value;

  const auto is_recomputed = [&](const Life& life) {
    if (life.source == no_value) return false;
    return life.steps > 0 || (life.last_read > life.born && lives[life.source].source == no_value &&
                              lives[life.source].last_read >= life.last_read);
  };
  if (std::ranges::none_of(lives, is_recomputed)) return;
  std::vector<Node> nodes;
  const std::function<void(Node, int)> add = [&](Node node, int now) {
    for (ValueId& id : node.inputs) {
      Life& life = lives[id];
      if (!is_recomputed(life)) continue;
      if (std::exchange(life.renewed, now) != now) {
        Node again = *life.maker;
        again.outputs = {life.copy = static_cast<ValueId>(flow.values.size())};
        flow.values.push_back(Array(flow.values[id]));
        add(std::move(again), now);
      }
      id = life.copy;
    }
    nodes.push_back(std::move(node));
  };
  for (size_t i = 0; i < flow.nodes.size(); ++i) add(flow.nodes[i], times[i]);
  flow.nodes = std::move(nodes);
  remove_dead_code(flow);
}

}  // namespace brim::detail
