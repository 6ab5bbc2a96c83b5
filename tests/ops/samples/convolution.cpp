#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples convolution_samples("convolution", [] {
  const Tensor x = values({1, 2, 4});
  const Tensor weight = values({2, 2, 3});
  return Samples{
      {{{values({2, 2, 4, 3}), values({3, 2, 2, 3}), values({3})}, {{"padding", Ints{1}}}},
       {{values({1, 4, 9}), values({2, 2, 2})}, {{"stride", Ints{3}}, {"dilation", Ints{2}}, {"groups", 2}}},
       {{values({1, 1, 3, 2, 4}), values({2, 1, 2, 1, 2})}, {{"stride", {1, 2, 2}}, {"padding", {0, 1, 1, 0, 2, 1}}}},
       {{values({0, 2, 4}), weight, values({2})}},
       {{values({1, 0, 4}), values({2, 0, 3}), values({2})}}},
      {{{values({2, 4}), values({2, 4})}, {}, "1 to 3 spatial axes"},
       {{x, values({2, 2, 1, 1})}, {}, "the same number of axes"},
       {{x, values({2, 3, 1})}, {}, "has 2 channels, and weight (2, 3, 1) with groups 1 takes 3"},
       {{x, values({2, 2, 5})}, {}, "the kernel spans 5, which must not exceed the padded input size 4"},
       {{x, values({2, 2, 0})}, {}, "kernel size (0,) must be at least 1"},
       {{x, weight, values({3})}, {}, "one for each output channel"},
       {{x, weight.astype(float32)}, {}, "the input is float64 and the weight is float32"},
       {{integers({1, 2, 4}), integers({2, 2, 3})}, {}, "must be floating"},
       {{x, values({3, 1, 1})}, {{"groups", 2}}, "3 channels must divide evenly into 2 groups"},
       {{x, weight}, {{"groups", 0}}, "groups 0 must be at least 1"},
       {{x, weight}, {{"stride", Ints{0}}}, "stride (0,) must be at least 1"},
       {{x, weight}, {{"padding", Ints{-1}}}, "padding (-1,) must be at least 0"},
       {{x, weight}, {{"dilation", {1, 1}}}, "one for each of the 1 spatial axes"},
       {{x, weight}, {{"dilation", Ints{int64_t{1} << 62}}}, "overflows"}}};
});

const OpSamples conv_transpose_samples("conv_transpose", [] {
  const Tensor x = values({1, 2, 2});
  const Tensor weight = values({2, 1, 3});
  return Samples{{{{values({2, 2, 2, 3}), values({2, 3, 3, 2})},
                   {{"stride", {2, 1}}, {"padding", Ints{1}}, {"output_padding", {1, 0}}}},
                  {{values({1, 4, 3}), values({4, 1, 2})}, {{"stride", Ints{3}}, {"dilation", Ints{2}}, {"groups", 2}}},
                  {{values({1, 1, 2, 1, 2}), values({1, 2, 1, 2, 2})}},
                  {{values({0, 2, 2}), weight}}},
                 {{{x, values({3, 1, 3})}, {}, "has 2 channels, and weight (3, 1, 3) takes 3"},
                  {{x, weight}, {{"output_padding", Ints{1}}}, "must be less than stride"},
                  {{x, weight}, {{"padding", Ints{2}}}, "must leave something of an output of size 4"},
                  {{values({1, 2, 0}), weight}, {}, "spatial sizes must be at least 1"}}};
});

const OpSamples conv_weight_gradient_samples("conv_weight_gradient", [] {
  return Samples{
      {{{values({2, 2, 4, 3}), values({2, 3, 2, 2})}, {{"kernel_size", {3, 2}}}},
       {{values({1, 4, 6}), values({1, 2, 3})},
        {{"kernel_size", Ints{3}}, {"stride", Ints{2}}, {"padding", Ints{1}}, {"groups", 2}}},
       {{values({0, 2, 4}), values({0, 1, 4})}}},
      {{{values({1, 2, 4}), values({1, 2, 4})}, {{"kernel_size", Ints{2}}}, "the convolution's, (1, 2, 3)"}}};
});

}  // namespace
}  // namespace brim::testing
