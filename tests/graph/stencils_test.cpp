// Chains of stencil steps on tiles, against the bits of eager code.

#include "chooser.h"
#include "ops/instruction_sets.h"
#include "testing.h"

namespace brim::testing {
namespace {

/// Makes the same choices at every call.
class RandomStencil : Chooser {
 public:
  explicit RandomStencil(uint32_t seed) : Chooser(seed) {}

  Tensors grids() {
    const auto sizes = one_of<Ints>({{500'003}, {811, 523}, {70, 3001}, {61, 75, 83}, {3, 2, 201, 170}, {2, 40'000}});
    const bool is_transposed = one_of({false, false, true});
    Ints stored = sizes;
    if (is_transposed) std::ranges::reverse(stored);
    Tensor first = randn(stored);
    first = where(reshape(arange(first.numel()), first.shape()) == 0, one_of<double>({0, NAN, INFINITY, 1e30}), first);
    if (is_transposed) first = transpose(first);
    return {first.astype(one_of({float32, float32, float64})), randn(sizes), rand({sizes.back()}) > 0.1, rand({})};
  }

  Tensors operator()(const Tensors& given) {
    Tensor u = given[0];
    Tensor v = given[1].astype(u.dtype());
    Tensors results;
    const auto modes = {PadMode::wrap, PadMode::edge, PadMode::reflect, PadMode::symmetric, PadMode::constant};
    const std::array by_axis{one_of(modes), one_of(modes)};
    const bool changes_modes = one_of({false, false, false, true});
    for (int step = 0, steps = one_of({2, 3, 7}); step < steps; ++step) {
      const Tensor change = neighbours(u, changes_modes ? std::array{one_of(modes), one_of(modes)} : by_axis);
      if (one_of({false, true})) v = where(given[2], v * 0.5 + neighbours(v, by_axis) * given[3], u);
      u = u * 0.25 + change * 0.125 - v;
      if (one_of({false, false, false, true})) results.push_back(u);
    }
    results.push_back(u);
    return results;
  }

 private:
  /// The sum of a few shifts. The last axis has a mode of its own.
  Tensor neighbours(const Tensor& x, std::array<PadMode, 2> modes) {
    Tensor padded = x;
    const int first = x.ndim() == 4 ? 2 : 0;
    for (int axis = first; axis < x.ndim(); ++axis) {
      PadOptions options{modes[axis + 1 == x.ndim() ? 1 : 0]};
      if (options.mode == PadMode::constant) options.constant_values = 0.5 * axis;
      padded = pad(padded, PadWidths::by_axis({{axis, {one_of({1, 1, 2}), one_of({0, 1, 1, 3})}}}), options);
    }
    Tensor total;
    for (int term = 0; term < 3; ++term) {
      Tensor part = padded;
      for (int axis = first; axis < x.ndim(); ++axis) {
        const auto start = static_cast<int64_t>(random_() % (padded.sizes()[axis] - x.sizes()[axis] + 1));
        part = slice(part, axis, start, start + x.sizes()[axis]);
      }
      total = term == 0 ? part : total + part;
    }
    return total;
  }
};

TEST(TiledStencils, HaveEagersBitsOnEachInstructionSet) {
  int tiled = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    manual_seed(seed);
    const Tensors grids = RandomStencil(seed).grids();
    const auto steps = [&](const Tensors& given) { return RandomStencil(seed + 1000)(given); };
    const Tensors expected = steps(grids);
    const auto compare = [&] {
      const Profile profile;
      const Tensors found = hybridize(steps, true)(grids);
      for (size_t i = 0; i < found.size(); ++i)
        EXPECT_TRUE(array_equal(found[i], expected[i], true)) << "seed " << seed;
      return profile.plans().back().text.find("tiled_stencil") != std::string::npos;
    };
    tiled += compare() ? 1 : 0;
    if (seed % 6 == 0) for_each_instruction_set(compare);
  }
  EXPECT_GT(tiled, 30);
}

TEST(TiledStencils, StoreNoGridBetweenTheirSteps) {
  const auto steps = [](Tensor u) {
    for (int i = 0; i < 10; ++i) {
      const Tensor padded = pad(u, {{1, 1}, {0, 0}}, {PadMode::wrap});
      u = (slice(padded, 0, 0, -2) + slice(padded, 0, 2, {})) * 0.5;
    }
    return u;
  };
  const Profile profile;
  hybridize([&](const Tensor& u) { return steps(u); })(rand({1000, 1000}));
  EXPECT_EQ(profile.plans().back().kernel_count, 1);
  EXPECT_EQ(profile.plans().back().arena_bytes, 0);
}

}  // namespace
}  // namespace brim::testing
