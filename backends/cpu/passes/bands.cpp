// Finds chains of convolutions with small weights, between which the images are too large for the cache. Such layers
// spend more time on moving their images than on multiplying, as the first ones of a MobileNet do.

#include <numeric>

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/passes/banded_convolutions.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cpu {
namespace {

/// Each band reads them again.
constexpr int64_t max_weight_elements = 16 << 10;
/// With fewer, the threads would compute too many rows twice.
constexpr int64_t min_part_rows = 6;

int64_t parts_for(const Array& output) {
  return get_num_threads() / std::gcd<int64_t>(output.sizes[0], get_num_threads());
}

/// A band of an image that wraps around would need both its ends, and all between.
bool jumps(const TiledAxis& rows) {
  int64_t last = -1;
  for (const int64_t source : rows.sources) {
    if (source < 0) continue;
    if (last >= 0 && std::abs(source - last) > 1) return true;
    last = source;
  }
  return false;
}

/// Null unless the node can be a link.
const TiledConvolution* as_link(const Dataflow& flow, const Node& node) {
  const auto* op = definition_if<TiledConvolution>(node);
  if (op == nullptr || op->algorithm == Algorithm::winograd) return nullptr;
  const Array& output = flow.values[node.outputs[0]];
  const bool suits = output.rank() == 4 && output.sizes[2] >= min_part_rows * parts_for(output) &&
                     flow.values[node.inputs[1]].count() <= max_weight_elements && !jumps(op->axes[0]);
  return suits ? op : nullptr;
}

Node banded(const Dataflow& flow, std::span<const Node> chain) {
  const Array& output = flow.values[chain.back().outputs[0]];
  Node node{.outputs = chain.back().outputs};
  std::vector<ValueId> made;
  int64_t buffered = 0;
  for (const Node& member : chain) {
    for (const ValueId id : member.inputs) {
      if (std::ranges::count(made, id) == 0) node.inputs.push_back(id);
    }
    made.push_back(member.outputs[0]);
    buffered += flow.values[made.back()].bytes() / output.sizes[0];
  }
  made.insert(made.begin(), node.inputs.begin(), node.inputs.end());
  const int64_t budget = cache_elements() * int64_t{sizeof(float)} / 2;
  BandedConvolutions op{.band_rows = std::max<int64_t>(1, budget * output.sizes[2] / buffered),
                        .parts = parts_for(output)};
  std::vector<std::string_view> names;
  for (const Node& member : chain) {
    auto& link =
        op.links.emplace_back(BandedConvolutions::Link{*as_link(flow, member), {}, flow.values[member.outputs[0]]});
    for (const ValueId id : member.inputs)
      link.inputs.push_back(static_cast<int>(std::ranges::find(made, id) - made.begin()));
    names.push_back(algorithm_names[static_cast<size_t>(link.convolution.algorithm)]);
  }
  op.of = comma_separated(names);
  node.op = std::make_shared<DefinedOp<BandedConvolutions>>(std::move(op));
  return node;
}

}  // namespace

void band_convolutions(Draft& draft) {
  constexpr size_t max_links = 8;
  Dataflow& flow = draft.flow;
  std::vector<size_t> last_reader(flow.values.size());
  for (size_t i = 0; i < flow.nodes.size(); ++i) {
    for (const ValueId id : flow.nodes[i].inputs) last_reader[id] = i;
  }
  for (const NamedValue& output : flow.outputs) last_reader[output.value] = flow.nodes.size();
  // True if node `i` can hand its output to the next in a chain that stops before `end`.
  const auto hands_on = [&](size_t i, size_t end) {
    const ValueId id = flow.nodes[i].outputs[0];
    return flow.nodes[i + 1].inputs[0] == id && last_reader[id] < end && as_link(flow, flow.nodes[i]) != nullptr &&
           flow.values[id].bytes() >= cache_elements() * 3 / 2 * get_num_threads();
  };
  std::vector<Node> nodes;
  for (size_t end = flow.nodes.size(), begin = 0; end > 0; end = begin) {
    begin = end - 1;
    const bool is_link = as_link(flow, flow.nodes[begin]) != nullptr;
    while (is_link && begin > 0 && end - begin < max_links && hands_on(begin - 1, end)) --begin;
    nodes.push_back(end - begin > 1 ? banded(flow, std::span(flow.nodes).subspan(begin, end - begin))
                                    : flow.nodes[begin]);
  }
  flow.nodes.assign(nodes.rbegin(), nodes.rend());
}

}  // namespace brim::detail::cpu
