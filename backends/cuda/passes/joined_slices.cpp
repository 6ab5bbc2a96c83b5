// The gradient of slices that cover an axis, such as a query's, a key's and a value's, starts from zeros and adds each
// in turn. That is their concatenation, which takes one pass.

#include "brim/backends/cuda/passes/passes.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail::cuda {
namespace {

/// A value that is zeros but for this part, and for the parts of the value before it.
struct Piece {
  Span span;
  ValueId values;
  const Piece* before;
  int64_t total_length;
};

bool is_zeros(const Rewriter& graph, ValueId id) {
  const Tensor& constant = graph.constant(graph.behind_views(id).base);
  const TracerScope untraced(nullptr);
  return constant.defined() && is_floating(constant.dtype()) && !any(constant).item<bool>();
}

/// What an update puts in its part, or adds to that.
ValueId values_of(const Rewriter& graph, const Node& update, const Span& span) {
  const Node* sum = graph.producer(update.inputs[1]);
  const Node* old = graph.is_sum(sum) ? graph.producer(sum->inputs[0]) : nullptr;
  const bool adds = graph.capabilities(old).slice == span && old->inputs[0] == update.inputs[0];
  return adds ? sum->inputs[1] : update.inputs[1];
}

Tensor concatenation_of(Rewriter& graph, const Piece& last, const Array& whole) {
  std::vector<const Piece*> pieces;
  for (const Piece* piece = &last; piece != nullptr; piece = piece->before) pieces.push_back(piece);
  std::ranges::sort(pieces, {}, &Piece::span);
  Tensors parts;
  int64_t covered = 0;
  for (const Piece* piece : pieces) {
    Ints sizes = whole.sizes;
    sizes[last.span.axis] = piece->span.length;
    const Array& values = graph.layout(piece->values);
    if (piece->span != Span{last.span.axis, covered, piece->span.length} || values.sizes != sizes ||
        values.dtype != whole.dtype || values.device != whole.device) {
      return {};
    }
    covered += piece->span.length;
    parts.push_back(graph.tensor(piece->values));
  }
  return concatenate(parts, last.span.axis);
}

}  // namespace

void join_slices(Draft& draft) {
  std::unordered_map<ValueId, Piece> pieces;
  Rewriter::run(draft, [&](Rewriter& graph, const Node& node) {
    const std::optional<Span> span = is_on_gpu(graph, node) ? graph.capabilities(&node).update_slice : std::nullopt;
    if (!span) return Tensor();
    const auto found = pieces.find(node.inputs[0]);
    const Piece* before = found == pieces.end() ? nullptr : &found->second;
    if (before == nullptr && !is_zeros(graph, node.inputs[0])) return Tensor();
    const int64_t total_length = span->length + (before != nullptr ? before->total_length : 0);
    const Piece& piece = pieces[node.outputs[0]] = {*span, values_of(graph, node, *span), before, total_length};
    const Array& whole = graph.layout(node.outputs[0]);
    return total_length == whole.sizes[span->axis] ? concatenation_of(graph, piece, whole) : Tensor();
  });
}

}  // namespace brim::detail::cuda
