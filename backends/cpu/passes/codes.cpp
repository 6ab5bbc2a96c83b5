#include "brim/backends/cpu/passes/codes.h"

#include "brim/framework/tensor_impl.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

/// The node that makes `id`, if it is that one instruction on its inputs in order.
const Node* made_by(const Rewriter& graph, ValueId id, Opcode opcode) {
  const Node* node = graph.producer(id);
  if (node == nullptr || node->inputs.size() != (opcode == Opcode::cast ? 1 : 2)) return nullptr;
  Program wanted;
  const Term first = wanted.load(0, opcode == Opcode::cast ? graph.layout(node->inputs[0]).dtype : float32);
  wanted.store(opcode == Opcode::cast ? first.cast(float32) : first.with(opcode, wanted.load(1, float32)));
  return program_of(*node->op, graph.layouts(node->inputs)) == wanted ? node : nullptr;
}

/// What `id` is a cast of, if that is int8 or uint8.
ValueId bytes_behind(const Rewriter& graph, ValueId id) {
  const Node* cast = made_by(graph, id, Opcode::cast);
  const DType dtype = cast != nullptr ? graph.layout(cast->inputs[0]).dtype : float32;
  return dtype == int8 || dtype == uint8 ? cast->inputs[0] : no_value;
}

/// A value as views of (codes - zero), in float32.
struct Centred : Viewed {
  Centred(const Rewriter& graph, ValueId id) : Viewed(graph.behind_views(id)) {
    const Node* difference = made_by(graph, base, Opcode::subtract);
    codes = bytes_behind(graph, difference != nullptr ? difference->inputs[0] : base);
    if (difference != nullptr) zero = difference->inputs[1];
    if (codes != no_value && graph.layout(codes).sizes != graph.layout(base).sizes) codes = no_value;
  }

  /// `bytes` in the place of `base`.
  Tensor viewed(const Rewriter& graph, const Tensor& bytes) const {
    return views.empty() ? bytes : of(laid_out(bytes, memory_order(graph.layout(base))));
  }

  ValueId codes = no_value;
  ValueId zero = no_value;
};

/// True if all are whole numbers that `dtype` holds.
bool fit_in(const Tensor& numbers, DType dtype) { return array_equal(numbers.astype(dtype).astype(float32), numbers); }

}  // namespace

std::pair<Tensor, Tensor> unsigned_codes(Rewriter& graph, ValueId id) {
  const Centred found(graph, id);
  if (found.codes == no_value) return {};
  const DType dtype = graph.layout(found.codes).dtype;
  Tensor zero = scalar_tensor(0, float32);
  if (found.zero != no_value) {
    const ValueId bytes = bytes_behind(graph, found.zero);
    const Tensor& fixed = graph.constant(found.zero);
    const TracerScope untraced(nullptr);
    const bool fits = bytes != no_value ? graph.layout(bytes).dtype == dtype : fixed.defined() && fit_in(fixed, dtype);
    if (!fits || graph.layout(found.zero).count() != 1) return {};
    zero = graph.tensor(found.zero);
  }
  // In floats, these join the program that made the codes.
  const auto raised = [&](const Tensor& x) { return (dtype == int8 ? x.astype(float32) + 128 : x).astype(uint8); };
  return {found.viewed(graph, raised(graph.tensor(found.codes))), raised(zero)};
}

Tensor signed_codes(Rewriter& graph, ValueId id) {
  if (!graph.is_invariant(id)) return {};
  const Centred found(graph, id);
  if (found.codes != no_value && found.zero == no_value && graph.layout(found.codes).dtype == int8)
    return found.viewed(graph, graph.tensor(found.codes));
  // A small weight has been folded into floats.
  Tensor numbers = graph.constant(found.base);
  {
    const TracerScope untraced(nullptr);
    if (found.codes != no_value && graph.constant(found.codes).defined()) {
      const Tensor zero = found.zero == no_value ? scalar_tensor(0, float32) : graph.constant(found.zero);
      if (zero.defined()) numbers = graph.constant(found.codes).astype(float32) - zero;
    }
    if (!numbers.defined() || !fit_in(numbers, int8)) return {};
  }
  return graph.tensor(id).astype(int8);
}

}  // namespace brim::detail::cpu
