// Makes a pad cost only its border. The kernel before it writes straight into the padded buffer, and the pad then fills
// the strips around that, one kernel each:
//
//   l t t t r      i: written by the kernel before, through strides with gaps
//   l i i i r      t, b: copied from the interior by `Border`, or filled with the constant
//   l b b b r      l, r: the same, afterwards and at full height, so the later axis owns the corners
//
// The pass matches a `Gather` that holds its whole input, and changes that node's operator to `Border`. It records the
// unpadded value in `Draft::aliases`, from which the plan places it inside the padded buffer.
// A pad's gradient goes the other way: it adds each strip into the interior, where the result then stays.

#include "brim/graph/passes/border_op.h"
#include "brim/graph/passes/rewriter.h"
#include "brim/graph/plan_hooks.h"

namespace brim::detail {
namespace {

/// For each axis, the run that copies the whole input. Empty if the operator crops, or if the border has so many
/// strips, each a call of a kernel, that one copy of everything would be faster.
std::vector<Run> find_interior(const Gather& gather, const Array& inner) {
  std::vector<Run> interior;
  int64_t strips = 0;
  for (int axis = 0; axis < inner.rank(); ++axis) {
    const AxisMap& map = gather.maps[axis];
    const auto whole = std::ranges::find_if(
        map, [&](const Run& run) { return run == Run{.to = run.to, .length = inner.sizes[axis]}; });
    if (whole == map.end()) return {};
    for (const Run& run : map) {
      if (run.to_step != 1) return {};
      if (&run != &*whole) strips += gather.is_adjoint && run.from_step == 0 ? run.length : 1;
    }
    interior.push_back(*whole);
  }
  const int64_t cost = std::max<int64_t>(strips, 2) * plan_hooks(inner.device).elements_per_launch;
  return cost <= inner.count() ? interior : std::vector<Run>();
}

struct Uses {
  explicit Uses(const Dataflow& flow)
      : producers(flow.values.size()), readers(flow.values.size()), keeps_layout(flow.values.size()) {
    for (const NamedValue& output : flow.outputs) keeps_layout[output.value] = true;
    for (const Node& node : flow.nodes) {
      const bool is_view = view_offset(flow, node).has_value();
      for (const ValueId id : node.outputs) producers[id] = is_view ? nullptr : &node;
      for (const ValueId id : node.inputs) {
        ++readers[id];
        keeps_layout[id] = keeps_layout[id] || is_view;
      }
    }
  }

  std::vector<const Node*> producers;  // of the values that have memory of their own
  std::vector<int> readers;
  std::vector<bool> keeps_layout;  // an output, or the source of a view
};

bool takes_any_strides(const Dataflow& flow, const Node& node, ValueId output) {
  const Arrays::List inputs = layouts_of(flow, node.inputs);
  const Program program = program_of(*node.op, inputs);
  if (program.results().empty()) return capabilities_of(*node.op, inputs).writes_any_strides;
  return !program.results()[std::ranges::find(node.outputs, output) - node.outputs.begin()].reduction;
}

/// Kernels were chosen for the axis that is adjacent in memory, which a pad of an axis of size 1 may change.
bool keeps_inner_axis(const Array& inner, const Array& padded) {
  for (int axis = 0; axis < inner.rank(); ++axis) {
    if (inner.sizes[axis] > 1 && inner.strides[axis] == 1 && padded.strides[axis] != 1) return false;
  }
  return true;
}

}  // namespace

void write_into_pads(Draft& draft) {
  Dataflow& flow = draft.flow;
  Uses uses(flow);
  for (Node& node : flow.nodes) {
    if (node.inputs.size() != 1) continue;
    const ValueId input = node.inputs[0];
    if (uses.producers[input] == nullptr || draft.aliases.contains(input)) continue;
    std::optional<Gather> gather = capabilities_of(*node.op, layouts_of(flow, node.inputs)).gather;
    if (!gather) continue;

    const auto [inner, padded] =
        gather->is_adjoint ? std::pair(node.outputs[0], input) : std::pair(input, node.outputs[0]);
    // Half types would round after each strip, and not once.
    const bool suits = gather->is_adjoint
                           ? uses.readers[input] == 1 && !uses.keeps_layout[input] && !is_half(flow.values[input].dtype)
                           : takes_any_strides(flow, *uses.producers[input], input);
    if (!suits || uses.keeps_layout[inner] || !keeps_inner_axis(flow.values[inner], flow.values[padded])) continue;
    std::vector<Run> interior = find_interior(*gather, flow.values[inner]);
    if (interior.empty()) continue;

    Alias alias{padded, 0, flow.values[padded].strides};
    for (size_t axis = 0; axis < interior.size(); ++axis) alias.offset += interior[axis].to * alias.strides[axis];
    draft.aliases.emplace(inner, std::move(alias));
    ++uses.readers[padded];  // whoever reads its interior
    node.op = std::make_shared<DefinedOp<Border>>(
        Border{std::move(*gather), std::move(interior), flow.values[node.outputs[0]]});
  }
  Rewriter::lay_out(draft);
}

}  // namespace brim::detail
