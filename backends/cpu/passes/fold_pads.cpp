// Lets Brim's own convolutions read the input of the pad or nearest resize before them. oneDNN's cannot: it skips its
// padding, and so would lose the NaN that an infinite weight makes of a zero.

#include "brim/backends/cpu/convolution/operators.h"
#include "brim/backends/cpu/passes/passes.h"

namespace brim::detail::cpu {
namespace {

void read_through(TiledAxis& axis, const AxisMap& map, int64_t size) {
  std::vector<int64_t> picked(size, TiledAxis::zero);
  for (const Run& run : map) {
    for (int64_t i = 0; i < run.length; ++i) picked[run.to + i * run.to_step] = run.from + i * run.from_step;
  }
  for (int64_t& source : axis.sources) source = source < 0 ? source : picked[source];
}

template <class Tiled>
Tensor fold_into_tiled(Rewriter& graph, Tiled op, std::vector<ValueId> inputs) {
  const ValueId padded = inputs[0];
  while (const std::optional<Gather> gather = graph.spatial_gather(inputs[0])) {
    const Array& image = graph.layout(inputs[0]);
    for (int i = 2; i < image.rank(); ++i) {
      read_through(op.axes[tiled_axis(i - 2, image.rank())], gather->maps[i], image.sizes[i]);
    }
    inputs[0] = graph.producer(inputs[0])->inputs[0];
  }
  return inputs[0] == padded ? Tensor() : call_all(std::move(op), graph.tensors(inputs))[0];
}

}  // namespace

void fold_pads(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    if (const auto* op = definition_if<TiledConvolution>(node)) return fold_into_tiled(graph, *op, node.inputs);
    if (const auto* op = definition_if<TiledWeightGradient>(node)) return fold_into_tiled(graph, *op, node.inputs);
    return Tensor();
  });
}

}  // namespace brim::detail::cpu
