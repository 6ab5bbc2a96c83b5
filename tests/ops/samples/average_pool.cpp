#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples avg_pool_samples("avg_pool", [] {
  return Samples{{{{values({2, 2, 4, 5})}, {{"kernel_size", Ints{2}}}},
                  {{values({1, 2, 9})}, {{"kernel_size", Ints{3}}, {"stride", Ints{1}}, {"padding", Ints{1}}}},
                  {{values({1, 1, 3, 6})},
                   {{"kernel_size", {2, 3}}, {"padding", {1, 1}}, {"ceil_mode", true}, {"count_include_pad", false}}},
                  {{values({1, 2, 2, 3, 3})}, {{"kernel_size", Ints{2}}, {"ceil_mode", true}}}},
                 {{{values({1, 1, 4})}, {}, "kernel size () must have one entry"},
                  {{values({1, 1, 4})}, {{"kernel_size", Ints{5}}}, "the kernel spans 5"},
                  {{values({1, 1, 4})}, {{"kernel_size", Ints{2}}, {"stride", Ints{0}}}, "at least 1"},
                  {{values({1, 1, 4})}, {{"kernel_size", Ints{2}}, {"padding", Ints{2}}}, "half of the kernel size"},
                  {{integers({1, 1, 4})}, {{"kernel_size", Ints{2}}}, "floating or complex"}}};
});

const OpSamples avg_pool_gradient_samples("avg_pool_gradient", [] {
  return Samples{{{{values({2, 2, 2, 1})}, {{"kernel_size", Ints{2}}, {"input_shape", {2, 2, 5, 3}}}}},
                 {{{values({1, 1, 3})}, {{"kernel_size", Ints{2}}, {"input_shape", {1, 1, 4}}}, "must have shape"}}};
});

const OpSamples adaptive_avg_pool_samples("adaptive_avg_pool", [] {
  return Samples{{{{values({2, 3, 3, 4})}, {{"output_sizes", Ints{1}}}},
                  {{values({1, 2, 5, 3})}, {{"output_sizes", {3, 4}}}},
                  {{values({1, 1, 2, 3, 4})}, {{"output_sizes", {2, 2, 3}}}}},
                 {{{values({1, 1, 4})}, {{"output_sizes", {2, 2}}}, "output_sizes has 2 entries"},
                  {{values({1, 1, 4})}, {{"output_sizes", Ints{-2}}}, "negative size"}}};
});

const OpSamples adaptive_avg_pool_gradient_samples("adaptive_avg_pool_gradient", [] {
  return Samples{{{{values({2, 2, 2, 3})}, {{"output_sizes", {2, 3}}, {"input_shape", {2, 2, 5, 2}}}}},
                 {{{values({1, 1, 3})}, {{"output_sizes", Ints{2}}, {"input_shape", {1, 1, 4}}}, "must have shape"}}};
});

}  // namespace
}  // namespace brim::testing
