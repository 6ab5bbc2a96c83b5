// Attention's kernels, against float64 on the CPU.

#include <brim/framework/util/check.h>

#include "chooser.h"
#include "on_gpu.h"

namespace brim::testing {
namespace {

struct AttentionCase {
  int64_t batch, heads, key_heads, queries, keys, size, value_size;
  bool is_causal = false;
  std::optional<DType> mask = {};
  double dropout = 0;
};

class Attention : public OnGpu {
 protected:
  /// The heads are views of wider rows, as a linear layer leaves them.
  static Tensors inputs_of(const AttentionCase& c, DType dtype) {
    const auto heads = [&](int64_t count, int64_t length, int64_t size) {
      return swapaxes(randn({c.batch, length, count, size}, dtype), 1, 2);
    };
    Tensors inputs{heads(c.heads, c.queries, c.size), heads(c.key_heads, c.keys, c.size),
                   heads(c.key_heads, c.keys, c.value_size), heads(c.heads, c.queries, c.value_size)};
    if (!c.mask) return inputs;
    // The last query sees nothing, unless it is the only one.
    Tensor is_seen = rand({c.batch, 1, c.queries, c.keys}) < 0.7;
    is_seen = is_seen & (reshape(arange(c.queries), {-1, 1}) < std::max<int64_t>(1, c.queries - 1));
    inputs.push_back(c.mask == bool_ ? is_seen : where(is_seen, randn(is_seen.shape()), -HUGE_VAL).astype(*c.mask));
    return inputs;
  }

  /// The result and the three gradients, from a query, a key, a value, the result's gradient and perhaps a mask.
  static TensorFunction both_passes(const AttentionCase& c) {
    return [c](const Tensors& x) {
      const Tensor y = nn::scaled_dot_product_attention(x[0], x[1], x[2],
                                                        {.attn_mask = c.mask ? x[4] : Tensor(),
                                                         .dropout_p = c.dropout,
                                                         .is_causal = c.is_causal,
                                                         .enable_gqa = c.heads != c.key_heads});
      Tensors results = grad({y}, {x[0], x[1], x[2]}, {x[3]});
      results.push_back(y.detach());
      return results;
    };
  }

  static Tensors leaves(Tensors inputs, Device device, std::optional<DType> dtype = {}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = (dtype && i < 4 ? inputs[i].astype(*dtype) : inputs[i]).to(device).detach();
      if (i < 3) inputs[i].requires_grad_();
    }
    return inputs;
  }

  void compare(const AttentionCase& c, const Tensors& inputs, bool hybridized = false) {
    const DType dtype = inputs[0].dtype();
    const TensorFunction function = both_passes(c);
    manual_seed(5);
    const Tensors expected = function(leaves(inputs, "cpu", float64));
    manual_seed(5);
    const Tensors results = (hybridized ? hybridize(function) : function)(leaves(inputs, "cuda"));
    for (size_t i = 0; i < results.size(); ++i) {
      expect_agrees(results[i], expected[i].astype(dtype),
                    detail::text("{}, {} x {}, size {}, result {}", dtype, c.queries, c.keys, c.size, i));
    }
  }
};

class RandomAttention : public Attention, public ::testing::WithParamInterface<int> {};

TEST_P(RandomAttention, FollowsFloat64) {
  const int seed = GetParam();
  Chooser random(seed);
  const auto length = [&] {
    return is_brief() ? random.one_of({1, 17, 64, 90}) : random.one_of({1, 17, 64, 130, 257, 300});
  };
  AttentionCase c{is_brief() ? 1 : random.one_of({1, 3}), 2, random.one_of({1, 2, 2}), length(), length()};
  c.size = is_brief() ? random.one_of({5, 24}) : random.one_of({5, 8, 32, 40, 64, 64, 96, 128, 160});
  c.value_size = random.one_of<int64_t>({16, c.size, c.size, c.size});
  c.is_causal = seed % 2 == 0;
  if (seed % 4 >= 2) c.mask = random.one_of({bool_, float32});
  if (seed % 5 == 1 || seed % 5 == 3) c.dropout = 0.25;
  compare(c, inputs_of(c, std::array{bfloat16, float32, float16}[seed % 3]), random.one_of({false, true}));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomAttention, ::testing::Range(0, is_brief() ? 4 : 24));

TEST_F(Attention, TakesManyHeadsInDeepTiles) {
  if (is_brief()) GTEST_SKIP() << "this takes minutes on the stand-in";
  for (const DType dtype : {float16, bfloat16}) {
    const AttentionCase c{3, 30, 30, 270, 270, 16, 16, true, {}, dtype == float16 ? 0.1 : 0};
    compare(c, inputs_of(c, dtype), true);
  }
}

TEST_F(Attention, RoundsToTf32OnlyWhenAllowed) {
  const Tensor zero = zeros({4, 8}, float32, "cuda");
  const auto mean_of = [&](double value) { return nn::scaled_dot_product_attention(zero, zero, zero + value); };
  expect_same(mean_of(1 + 0x1p-12), full({4, 8}, 1 + 0x1p-12, float32));
  cuda::set_allow_tf32(true);
  expect_same(mean_of(1 + 0x1p-12), ones({4, 8}));
  cuda::set_allow_tf32(false);
}

TEST_F(Attention, SharesTheKeysOfFewQueriesAmongBlocks) {
  const AttentionCase decoding{1, 4, 2, 1, 700, 16, 16, false, bool_};
  compare(decoding, inputs_of(decoding, bfloat16));
  const AttentionCase few{1, 1, 1, 3, 520, 8, 8, false, float32};
  compare(few, inputs_of(few, float32));
}

TEST_F(Attention, IgnoresWhatIsHiddenEvenIfItIsNotFinite) {
  for (const DType dtype : {bfloat16, float32}) {
    const AttentionCase c{1, 1, 1, 20, 70, 16, 16, true};
    Tensors inputs = inputs_of(c, dtype);
    const Tensor is_future = reshape(arange(c.keys), {-1, 1}) >= c.queries;
    inputs[1] = where(is_future, std::nan(""), inputs[1]);
    inputs[2] = where(is_future, HUGE_VAL, inputs[2]);
    compare(c, inputs);
  }
}

TEST_F(Attention, GivesAnInfiniteValueOnlyToTheQueriesThatSeeIt) {
  const Tensor zero = zeros({20, 8}, float32, "cuda");
  const Tensor row = broadcast_to(reshape(arange(20), {20, 1}), {20, 8});
  const Tensor values = where(row == 12, HUGE_VAL, 0.0).to("cuda");
  expect_same(nn::scaled_dot_product_attention(zero, zero, values, {.is_causal = true}),
              where(row >= 12, HUGE_VAL, 0.0));
}

TEST_F(Attention, HasTheSameBitsOnEveryRun) {
  const AttentionCase c{1, 2, 2, is_brief() ? 70 : 1000, is_brief() ? 70 : 1000, 16, 16, true};
  const Tensors inputs = leaves(inputs_of(c, bfloat16), "cuda");
  const Tensors first = both_passes(c)(inputs);
  const Tensors second = both_passes(c)(inputs);
  for (size_t i = 0; i < first.size(); ++i) expect_same(second[i], first[i]);
}

}  // namespace
}  // namespace brim::testing
