#include "ops/samples.h"

namespace brim::testing {
namespace {

const OpSamples attention_samples("attention", [] {
  const Tensor x = values({2, 3});
  const Tensor hides_a_row = tensor({{true, false, true}, {false, false, false}});
  return Samples{
      {{{values({2, 5, 3}), values({2, 4, 3}), values({2, 4, 2})}},
       {{values({1, 16}), values({2, 16}), values({2, 16})}, {{"scale", 0.3}, {"over_root_size", false}}},
       {{values({3, 2}), values({2, 2, 2}), values({1, 2, 3})}, {{"causal", true}}},
       {{values({2, 2, 2}), values({2, 3, 2}), values({2, 3, 1}), hides_a_row}},
       {{values({4, 2, 2}), values({2, 3, 2}), values({1, 3, 2}), values({4, 1, 3})}, {{"grouped", true}}},
       {{values({2, 2, 2}), values({3, 2}), values({2, 3, 1}), hides_a_row, tensor({3, 4})}, {{"dropout", 0.4}}},
       {{x, values({0, 3}), values({0, 2})}},
       {{values({0, 3}), x, x}}},
      {{{x, x, values({3})}, {}, "each must be (..., length, size)"},
       {{x, values({2, 2}), x}, {}, "a query must have the size of a key"},
       {{x, x, values({3, 3})}, {}, "a value for each key"},
       {{x, x, x.astype(float32)}, {}, "one floating dtype"},
       {{x, x, x, values({3})}, {}, "the mask has shape (3,), and must broadcast to (2, 2)"},
       {{x, x, x}, {{"dropout", 0.5}}, "the generator's state"},
       {{x, x, x, integers({2})}, {}, "bool or floating"},
       {{values({4, 2, 3}), values({2, 2, 3}), x}, {}, "set enable_gqa"},
       {{values({4, 2, 3}), values({3, 2, 3}), values({3, 2, 3})}, {{"grouped", true}}, "cannot be shared evenly"}}};
});

const OpSamples attention_gradient_samples("attention_gradient", [] {
  const Tensor x = values({2, 3});
  return Samples{{{{values({2, 5, 2}), values({2, 5, 3}), values({4, 3}), values({2, 4, 2})}, {{"causal", true}}},
                  {{x, x, x, x, tensor({true, false})}},
                  {{values({0, 3}), values({0, 3}), x, x}}},
                 {{{values({3}), x, x, x}, {}, "the gradient is"}}};
});

}  // namespace
}  // namespace brim::testing
