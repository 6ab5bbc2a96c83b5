// Gives attention that a model spells out to the kernel that stores no scores:
//
//   softmax(mask(query @ keys * scale)) @ values
//
// The scale, a product or a quotient with one number, may be missing. So may the mask, which is a sum or a `where`
// with a constant. Weights that are NaN may be replaced by 0, as in PyTorch's exports. A backward pass reads the
// weights, and so keeps the steps as they are.

#include <limits>

#include "brim/backends/cpu/attention/head.h"
#include "brim/backends/cpu/passes/passes.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail::cpu {
namespace {

/// Longer keys and values belong to no attention, and their panels would leave the cache.
constexpr int64_t max_head_size = 256;

/// From a query, a key, a value, perhaps a mask, and the scale.
struct SpeltAttention {
  static constexpr std::string_view name = "spelt_attention";
  static constexpr Traits traits{.min_inputs = 4, .max_inputs = 5};

  Ints sizes;
  bool divides = false;
  double hidden_score = -std::numeric_limits<double>::infinity();
  bool clears_nans = false;

  Attributes attributes() {
    return {{"divides", &divides}, {"hidden_score", &hidden_score}, {"clears_nans", &clears_nans}};
  }
  /// Heads that were cut from wider rows can then be joined again with no copy.
  Outputs infer(Arrays inputs) const {
    const bool follows_query = inputs[0].sizes == sizes && inputs[0].strides.back() == 1;
    return {follows_query ? dense_like(name, inputs[0], float32, sizes) : dense_array(name, float32, {}, sizes)};
  }
  void run(Arrays inputs, Arrays outputs) const {
    attend_as_spelt(Arrays::List(inputs.begin(), inputs.end() - 1), outputs[0],
                    {divides ? Opcode::divide : Opcode::multiply, *inputs[inputs.size() - 1].as<float>(),
                     static_cast<float>(hidden_score), clears_nans});
  }
};

/// The instruction, if `node` is nothing but one instruction on its inputs in their order, the last of them float32.
std::optional<Opcode> sole_instruction(const Rewriter& graph, const Node* node) {
  if (node == nullptr) return {};
  const Program program = program_of(*node->op, graph.layouts(node->inputs));
  const auto& code = program.code();
  if (code.size() != node->inputs.size() + 1 || code.size() > 4 || code.size() < 2 || code.end()[-2].dtype != float32 ||
      program.reduces())
    return {};
  for (int i = 0; i < std::ssize(node->inputs); ++i) {
    if (code[i].input != i || code.back().operands[i] != i) return {};
  }
  return code.back().opcode;
}

struct Scores {
  const Node* product = nullptr;
  ValueId scale = no_value;
  bool divides = false;
};

Scores unmasked_scores(const Rewriter& graph, const Node* node, const Ints& sizes) {
  if (node == nullptr || graph.layout(node->outputs[0]).sizes != sizes) return {};
  if (graph.capabilities(node).is_matmul) return {node};
  const std::optional<Opcode> opcode = sole_instruction(graph, node);
  for (const int side : {1, 0}) {
    if ((opcode != Opcode::multiply && (opcode != Opcode::divide || side == 0)) ||
        graph.layout(node->inputs[side]).count() != 1)
      continue;
    const Node* product = graph.sole_producer(node->inputs[1 - side]);
    if (graph.capabilities(product).is_matmul && graph.layout(product->outputs[0]).sizes == sizes)
      return {product, node->inputs[side], opcode == Opcode::divide};
  }
  return {};
}

/// The producer of x, if `node` is where(x != x, 0, x) and nothing else reads x.
const Node* behind_cleared_nans(const Rewriter& graph, const Node* node) {
  if (sole_instruction(graph, node) != Opcode::where) return nullptr;
  const Node* test = graph.sole_producer(node->inputs[0]);
  const Tensor& fill = graph.constant(node->inputs[1]);
  const ValueId x = node->inputs[2];
  const bool clears = sole_instruction(graph, test) == Opcode::not_equal && test->inputs == std::vector{x, x} &&
                      fill.defined() && fill.numel() == 1 && fill.item<double>() == 0 &&
                      graph.layout(x).sizes == graph.layout(node->outputs[0]).sizes;
  return clears ? graph.sole_producer(x, 3) : nullptr;
}

Tensor recognize(Rewriter& graph, const Node& node) {
  const Array& output = graph.layout(node.outputs[0]);
  const Node* cleared = behind_cleared_nans(graph, graph.sole_producer(node.inputs[0]));
  const Node* softmax = cleared != nullptr ? cleared : graph.sole_producer(node.inputs[0]);
  if (softmax == nullptr || output.dtype != float32 || !output.device.is_cpu() || output.count() == 0) return {};
  const Array& weights = graph.layout(node.inputs[0]);
  if (graph.capabilities(softmax).softmax_axis != weights.rank() - 1 || weights.count() == 0) return {};

  SpeltAttention op{.sizes = output.sizes, .clears_nans = cleared != nullptr};
  const Node* last = graph.producer(softmax->inputs[0]);
  Scores scores = unmasked_scores(graph, last, weights.sizes);
  Tensor mask;
  const std::optional<Opcode> opcode = sole_instruction(graph, last);
  for (int side = 0; side < 2 && scores.product == nullptr && (opcode == Opcode::add || opcode == Opcode::where);
       ++side) {
    const ValueId* operands = &last->inputs[last->inputs.size() - 2];
    const Tensor& fill = graph.constant(operands[1 - side]);
    if (opcode == Opcode::where && !(fill.defined() && fill.numel() == 1)) continue;
    scores = unmasked_scores(graph, graph.sole_producer(operands[side]), weights.sizes);
    if (scores.product == nullptr) continue;
    mask = graph.tensor(opcode == Opcode::add ? operands[1 - side] : last->inputs[0]);
    if (opcode == Opcode::add) continue;
    op.hidden_score = fill.item<double>();
    if (side == 1) mask = logical_not(mask);
  }
  if (scores.product == nullptr) return {};

  Tensors inputs = graph.tensors({scores.product->inputs[0], scores.product->inputs[1], node.inputs[1]});
  const int64_t key_size = inputs[0].size(-1);
  if (key_size == 0 || std::max(key_size, output.sizes.back()) > max_head_size) return {};
  inputs[1] = swapaxes(inputs[1], -1, -2);
  if (mask.defined()) inputs.push_back(mask);
  inputs.push_back(scores.scale != no_value ? graph.tensor(scores.scale) : scalar_tensor(1, float32));
  op.divides = scores.divides;
  return call_all(std::move(op), inputs)[0];
}

}  // namespace

void recognize_attention(Draft& draft) {
  const auto is_softmax = [&](const Node& node) {
    return capabilities_of(*node.op, layouts_of(draft.flow, node.inputs)).softmax_axis.has_value();
  };
  if (!panel_kernels().is_fast || std::ranges::none_of(draft.flow.nodes, is_softmax)) return;
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    return node.inputs.size() == 2 && graph.capabilities(&node).is_matmul ? recognize(graph, node) : Tensor();
  });
}

}  // namespace brim::detail::cpu
