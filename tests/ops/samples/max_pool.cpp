#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples max_pool_samples("max_pool", [] {
  const Tensor x = values({1, 1, 4});
  const AttributeValues pairs{{"kernel_size", Ints{2}}};
  return Samples{{{{values({2, 2, 4, 5})}, pairs},
                  {{values({1, 5, 6})}, {{"kernel_size", Ints{3}}, {"stride", Ints{1}}, {"padding", Ints{1}}}},
                  {{values({1, 1, 3, 3, 4})}, {{"kernel_size", Ints{2}}, {"dilation", {1, 1, 2}}, {"ceil_mode", true}}},
                  {{values({0, 2, 4})}, pairs},
                  {{integers({1, 3, 4}, uint8)}, pairs}},
                 {{{x}, {}, "kernel size () must have one entry"},
                  {{x}, {{"kernel_size", Ints{5}}}, "the kernel spans 5"},
                  {{x}, {{"kernel_size", Ints{2}}, {"padding", Ints{2}}}, "at most half of the kernel's span 2"},
                  {{x}, {{"kernel_size", Ints{2}}, {"padding", Ints{1}}, {"dilation", Ints{5}}}, "the input size 4"},
                  {{broadcast_to(x, {1, 1, 1 << 29, 4})}, pairs, "fewer than 2^31 positions"},
                  {{integers({1, 1, 4})}, pairs, "an integer of at most 32 bits"}}};
});

const OpSamples max_pool_gradient_samples("max_pool_gradient", [] {
  AttributeValues attributes{{"kernel_size", Ints{3}}, {"stride", Ints{2}}, {"padding", Ints{1}}};
  const Tensor positions = invoke("max_pool", {values({2, 4, 5, 4})}, attributes)[1];
  const Tensor grad = values(positions.shape());
  attributes.emplace_back("input_shape", Ints{2, 4, 5, 4});
  return Samples{{{{grad, positions}, attributes}},
                 {{{grad, positions.astype(int64)}, attributes, "int32 positions"},
                  {{grad[0], positions}, attributes, "must have shape (2, 4, 3, 2)"}}};
});

}  // namespace
}  // namespace brim::testing
