// Has cuBLASLt add a linear layer's bias, before it rounds and stores the product.

#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/backends/cuda/passes/passes.h"
#include "brim/ops/shape.h"

namespace brim::detail::cuda {
namespace {

struct ProductWithBias {
  static constexpr std::string_view name = "matmul_with_bias";
  static constexpr Traits traits{.min_inputs = 3, .has_gradient = false};

  static Outputs infer(Arrays inputs) {
    return {dense_array(name, inputs[0].dtype, device(), {inputs[0].sizes[0], inputs[1].sizes[1]})};
  }
  static void run(Arrays inputs, Arrays outputs) { multiply(inputs[0], inputs[1], outputs[0], &inputs[2]); }
};

Tensor fuse_bias(Rewriter& graph, const Node& node) {
  if (!is_on_gpu(graph, node) || !graph.is_sum(&node)) return {};
  const Array& rows = graph.layout(node.inputs[0]);
  const Array& bias = graph.layout(node.inputs[1]);
  if (bias.rank() != 1 || rows.rank() < 2 || rows.sizes.back() != bias.sizes[0] ||
      !is_dense(rows, axis_range(0, rows.rank())))
    return {};
  const Viewed viewed = graph.behind_views(node.inputs[0]);
  const Node* product = graph.sole_producer(viewed.base);
  const auto is_shared = [&](const Node* view) { return graph.sole_producer(view->outputs[0]) == nullptr; };
  if (!graph.capabilities(product).is_matmul || std::ranges::any_of(viewed.views, is_shared)) return {};
  const Array& sums = graph.layout(viewed.base);
  const auto suits = [&](ValueId id) {
    const Array& factor = graph.layout(id);
    return factor.rank() == 2 && factor.dtype == sums.dtype && factor.count() > 0;
  };
  if (!std::ranges::all_of(product->inputs, suits) || compute_dtype(sums.dtype) != float32 ||
      sums.count() != rows.count() || sums.sizes[1] != bias.sizes[0] || !is_dense(sums, {0, 1})) {
    return {};
  }
  const Tensors factors = graph.tensors(product->inputs);
  return reshape(call(ProductWithBias{}, {factors[0], factors[1], graph.tensor(node.inputs[1])}), rows.sizes);
}

}  // namespace

void add_biases_in_products(Draft& draft) { Rewriter::run(draft, fuse_bias); }

}  // namespace brim::detail::cuda
