#include <brim/nn/support/quantized_weight.h>

#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

TEST(Quantize, ReadsTheDocumentedLayout) {
  // Row 1 of one group of 8. Its codes are 0, 1, ..., 7 in 4 bits, and 16 times those in 8.
  const auto matrix = [](const Tensor& words) {
    const Tensor codes = pad(reshape(words.astype(uint8), {1, 1, 1, -1, 1, 4}), PadWidths::by_axis({{4, {1, 14}}}));
    const Tensor scales =
        pad(reshape(tensor({255, 32}).astype(uint8), {1, 1, 2, 1}), PadWidths::by_axis({{3, {1, 14}}}));
    return detail::QuantizedMatrix{codes, scales, tensor({{0.0, 16.0}, {0.0, 100.0}}),
                                   stack({ones({8}) * 2, ones({8})})};
  };
  const Tensor expected = stack({zeros({8}), (arange(8, float32) - 2) * 2 + 100});
  for (const Tensor& words : {tensor({0x20, 0x64, 0x31, 0x75}), tensor({0, 32, 16, 48, 64, 96, 80, 112})}) {
    EXPECT_TRUE(close(detail::dequantize(matrix(words)), expected, 1e-6));
    EXPECT_TRUE(close(detail::quantized_matmul(eye(8), matrix(words)), transpose(expected), 1e-6));
  }
}

TEST(Quantize, TheKernelsMultiplyByTheStoredMatrixOnEachInstructionSet) {
  manual_seed(0);
  for (const int64_t bits : {8, 4}) {
    for (const auto& [columns, group_size] : {std::pair(5, 8), {100, 32}, {512, 256}}) {
      const detail::QuantizedMatrix matrix = detail::quantize_matrix(randn({37, columns}) + 3, bits, group_size);
      const Tensor weight = detail::dequantize(matrix).astype(float64);
      for (const int64_t rows : {1, 2, 3, 4, 14, 71}) {
        const Tensor x = randn({rows, columns}) * power(10.0, randint(-25, 25, {rows, 1}));
        const Tensor expected = nn::linear(x.astype(float64), weight);
        const Tensor bound = 0x1p-15 * max(abs(x), 1, true) * sum(abs(weight), 1);
        for_each_instruction_set([&] {
          EXPECT_TRUE(all(abs(detail::quantized_matmul(x, matrix) - expected) <= bound).item<bool>())
              << bits << ' ' << rows;
        });
      }
      for_each_instruction_set([&] {
        const Tensor wild = where(arange(columns) == 2, tensor({{double{NAN}}, {double{INFINITY}}, {0.0}}), zeros({}));
        const Tensor found = detail::quantized_matmul(wild, matrix);
        EXPECT_FALSE(any(isfinite(slice(found, 0, 0, 2))).item<bool>());
        EXPECT_FALSE(any(found[2]).item<bool>());
        // The largest sums of codes and inputs.
        EXPECT_TRUE(close(detail::quantized_matmul(ones({1, columns}), matrix), expand_dims(sum(weight, 1), 0), 1e-4));
      });
    }
  }
}

TEST(Quantize, ChangesLayersInPlaceAndKeepsTies) {
  const nn::Embedding table(40, 64);
  const nn::Linear head(64, 40);
  head.set_parameter("weight", table.weight());
  const nn::Sequential net{table, head};
  net.hybridize();
  const Tensor tokens = tensor({3, 39, 0});
  const Tensor before = net(tokens);
  const Tensor after = nn::quantize(net)(tokens);
  EXPECT_FALSE(head.weight().defined());
  EXPECT_EQ(net.buffers().size(), 4);
  EXPECT_FALSE(same(after, before));
  EXPECT_LT(max(abs(after - before)).item<float>(), 0.01 * max(abs(before)).item<float>());
  check_consistency(net, tokens);
}

}  // namespace
}  // namespace brim::testing
