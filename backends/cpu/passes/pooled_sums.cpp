// The gradient of a max pool is zero except at the maxima, so a sum of products with it needs only those. That spares a
// norm before the pool a pass over the whole image.

#include "brim/backends/cpu/kernels/max_pool.h"
#include "brim/backends/cpu/passes/passes.h"

namespace brim::detail::cpu {
namespace {

/// From an image and the positions of a max pool: the image's elements there.
struct AtMaxima {
  static constexpr std::string_view name = "at_maxima";
  static constexpr Traits traits{.min_inputs = 2};

  Window window;

  static Outputs infer(Arrays inputs) {
    return {dense_array(name, inputs[0].dtype, {}, inputs[1].sizes, channels_last_order(inputs[1].rank()))};
  }
  void run(Arrays inputs, Arrays outputs) const { at_maxima(inputs[0], inputs[1], window, outputs[0]); }
  static Capabilities capabilities(Arrays /*inputs*/) { return {.is_per_sample = true}; }
};

/// True if every result is a sum of terms that have the input as a factor, and only once.
bool sums_multiples_of(const Program& program, int input) {
  enum Kind : uint8_t { independent, multiple, other };
  std::vector<int> kinds;
  for (const Instruction& step : program.code()) {
    const bool keeps_factor = step.opcode == Opcode::multiply || step.opcode == Opcode::negative ||
                              (step.opcode == Opcode::cast && is_floating(step.dtype));
    int total = independent;
    for (const int i : step.operands) total += i < 0 ? independent : kinds[i];
    if (total != independent && (total != multiple || !keeps_factor)) total = other;
    kinds.push_back(step.opcode == Opcode::load && step.input == input ? multiple : total);
  }
  return std::ranges::all_of(program.results(), [&](const Result& result) {
    return result.reduction == Opcode::add && kinds[result.value] == multiple;
  });
}

Tensors sum_at_maxima(Rewriter& graph, const Node& node, const Program& program, int input) {
  const Node* spread = graph.producer(node.inputs[input]);
  const std::optional<Window> window = graph.capabilities(spread).max_pool_gradient;
  const Array& image = graph.layout(node.inputs[input]);
  if (!window || !image.device.is_cpu() || image.count() == 0 ||
      2 * graph.layout(spread->inputs[0]).count() > image.count() || !sums_multiples_of(program, input)) {
    return {};
  }
  const auto is_same_all_over = [&](ValueId id) {
    const Ints& sizes = graph.layout(id).sizes;
    return std::all_of(sizes.end() - std::min(sizes.size(), window->size()), sizes.end(),
                       [](int64_t size) { return size == 1; });
  };
  const auto is_image = [&](ValueId id) {
    return graph.layout(id).sizes == image.sizes && is_floating(graph.layout(id).dtype);
  };
  if (!std::ranges::all_of(node.outputs, is_same_all_over) ||
      !std::ranges::all_of(node.inputs, [&](ValueId id) { return is_same_all_over(id) || is_image(id); })) {
    return {};
  }
  Tensors inputs = graph.tensors(node.inputs);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (i == input || !is_image(node.inputs[i])) continue;
    inputs[i] = call(AtMaxima{*window}, {inputs[i], graph.tensor(spread->inputs[1])});
  }
  inputs[input] = graph.tensor(spread->inputs[0]);
  LaidOutProgram sums{.body = program, .of = std::string(node.op->name())};
  for (const ValueId id : node.outputs) sums.layouts.push_back(graph.layout(id));
  return call_all(std::move(sums), inputs);
}

}  // namespace

void sum_before_pools(Draft& draft) {
  Rewriter::run(draft, [](Rewriter& graph, const Node& node) {
    const Program program = program_of(*node.op, graph.layouts(node.inputs));
    Tensors sums;
    for (int i = 0; i < std::ssize(node.inputs) && program.reduces() && sums.empty(); ++i) {
      sums = sum_at_maxima(graph, node, program, i);
    }
    return sums;
  });
}

}  // namespace brim::detail::cpu
