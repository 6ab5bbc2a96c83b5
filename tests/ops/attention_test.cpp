// The kernels for each instruction set, against the formula in float64. tests/python compares with PyTorch.

#include "instruction_sets.h"

namespace brim::testing {
namespace {

Tensor by_formula(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& is_visible) {
  const Tensor scores = matmul(query.astype(float64), swapaxes(key.astype(float64), -1, -2)) * 0.25;
  const Tensor weights = exp(scores) * is_visible;
  return matmul(weights, value.astype(float64)) / maximum(weights.sum(-1, true), 1e-100);
}

TEST(Attention, FollowsItsFormulaOnEveryInstructionSet) {
  for_each_instruction_set([] {
    for (const auto [queries, keys, size] : {std::array{1, 200, 16}, {7, 97, 80}, {2, 9, 5}, {130, 150, 16}}) {
      SCOPED_TRACE(to_string(Ints{queries, keys, size}));
      const Tensor query = swapaxes(randn({queries, 2, size}), 0, 1);
      const Tensor key = swapaxes(randn({keys, 2, size}), 0, 1);
      const Tensor value = flip(randn({2, keys, size}), 1);
      const Tensor mask = rand({2, queries, keys}) < 0.5;
      for (const bool is_causal : {false, true}) {
        const Tensor result = nn::scaled_dot_product_attention(
            query, key, value, {.attn_mask = mask, .is_causal = is_causal, .scale = 0.25});
        EXPECT_TRUE(close(result, by_formula(query, key, value, is_causal ? tril(mask) : mask), 1e-5));
      }
    }
  });
}

TEST(Attention, HasTheGradientsOfItsFormulaOnEveryInstructionSet) {
  for (const auto [heads, queries, keys, size] :
       {std::array{1, 1, 200, 16}, {9, 7, 97, 80}, {2, 2, 9, 5}, {1, 150, 140, 19}}) {
    const Tensors inputs{swapaxes(randn({queries, heads, size}), 0, 1).requires_grad_(),
                         randn({heads, keys, size}).requires_grad_(), randn({keys, size + 1}).requires_grad_()};
    const Tensor incoming = randn({heads, queries, size + 1});
    for (const Tensor& mask : {Tensor(), rand({heads, queries, keys}) < 0.3}) {
      for (const bool is_causal : {false, true}) {
        const Tensor seen = mask.defined() ? mask : ones({queries, keys}, bool_);
        const Tensor formula = by_formula(inputs[0], inputs[1], inputs[2], is_causal ? tril(seen) : seen);
        const Tensors expected = grad({sum(formula * incoming)}, inputs);
        for_each_instruction_set([&] {
          const Tensor result = nn::scaled_dot_product_attention(
              inputs[0], inputs[1], inputs[2], {.attn_mask = mask, .is_causal = is_causal, .scale = 0.25});
          const Tensors found = grad({result}, inputs, {incoming});
          for (const int i : {0, 1, 2}) EXPECT_TRUE(close(found[i], expected[i], 2e-5)) << queries << ' ' << i;
        });
      }
    }
  }
}

TEST(Attention, AsALayerTakesOneInputOrThree) {
  const nn::MultiheadAttention layer(4, 2, {.batch_first = true});
  const Tensor x = randn({3, 5, 4});
  const Tensor expected = layer.attend(x, x + 0, x + 0).output;
  EXPECT_TRUE(close(layer(x), expected, 1e-6));
  layer.hybridize();
  EXPECT_TRUE(close(layer(Tensors{x, x, x})[0], expected, 1e-6));
  EXPECT_TRUE(fails_with("takes 1 or 3 inputs", [&] { layer(Tensors{x, x}); }));
}

}  // namespace
}  // namespace brim::testing
