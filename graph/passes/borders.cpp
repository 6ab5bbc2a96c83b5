// Makes a pad cost only its border. The kernel before it writes into the interior of the padded buffer, and a pad's
// gradient adds the border into the interior of its input, where the result then stays.

#include "brim/graph/passes/rewriter.h"
#include "brim/graph/passes/border_op.h"
#include "brim/backends/cpu/convolution/operators.h"

namespace brim::detail {
namespace {

/// Each strip is a kernel call, which must save more than it costs.
int64_t elements_per_launch(Device device) { return device.is_cpu() ? 256 : 1 << 20; }

/// Empty if the operator crops, or if its border takes too many strips.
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
  return std::max<int64_t>(strips, 2) * elements_per_launch(inner.device) <= inner.count() ? interior
                                                                                            : std::vector<Run>();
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
  if (program.results().empty()) return node.op->role(inputs).type() == typeid(TiledConvolution);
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
    std::any role = node.op->role(layouts_of(flow, node.inputs));
    Gather* gather = std::any_cast<Gather>(&role);
    if (gather == nullptr) continue;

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
