// Operators that are written with <brim/extend.h> alone. None is registered, since other tests go through those.

#include <brim/extend.h>

#include "testing.h"

namespace brim::testing {
namespace {

using namespace extend;

/// x * factor + its row-major position. Its kernel takes every array for row-major.
struct Ramp {
  static constexpr std::string_view name = "ramp";
  static constexpr Traits traits{};
  double factor = 1;

  Attributes attributes() { return {{"factor", &factor}}; }
  static Outputs infer(Arrays inputs) { return {inputs[0]}; }
  void run(Arrays inputs, Arrays outputs) const {
    for (int64_t i = 0; i < outputs[0].count(); ++i) {
      outputs[0].as<double>()[i] = inputs[0].as<double>()[i] * factor + static_cast<double>(i);
    }
  }
  Tensors gradient(const Backward& backward) const { return {backward.grad() * factor}; }
};

TEST(ExternalOp, SeesRowMajorArraysWhateverTheStrides) {
  const Tensor x = randn({3, 4}, float64);
  const auto ramp = [](const Tensor& t) { return call(Ramp{2}, {t}); };
  for (const Tensor& input : {x, transpose(x), flip(x, 1), broadcast_to(slice(x, 0, 0, 1), {5, 4})}) {
    const Tensor expected = input * 2 + reshape(arange(input.numel(), float64), input.shape());
    EXPECT_TRUE(same(ramp(input), expected));
    EXPECT_TRUE(same(hybridize(ramp)(input), expected));
  }
}

TEST(ExternalOp, KeepsCallsWithOtherAttributesApart) {
  const auto both = hybridize([](const Tensor& x) { return call(Ramp{5}, {x}) - call(Ramp{2}, {x}); });
  EXPECT_TRUE(same(both(ones({2}, float64)), full({2}, 3, float64)));
}

/// A program, whose gradient reads an input that its traits do not mention.
struct Cube {
  static constexpr std::string_view name = "cube";
  static constexpr Traits traits{};

  static Outputs infer(Arrays inputs) { return {inputs[0]}; }
  static void program(Arrays inputs, Program& program) {
    const Term x = program.load(0, inputs[0].dtype);
    program.store(x * x * x);
  }
  static Tensors gradient(const Backward& backward) { return {backward.grad() * 3 * square(backward.input())}; }
};

TEST(ExternalOp, ThatIsAProgramFusesAndHasGradients) {
  gradcheck([](const Tensors& x) { return call_all(Cube{}, x); }, {randn({4}, float64)}, {.order = 2});
  const Profile profile;
  EXPECT_TRUE(same(hybridize([](const Tensor& x) { return call(Cube{}, {x + 1}) - x; })(ones({2})), full({2}, 7.F)));
  EXPECT_EQ(profile.plans().at(0).kernel_count, 1);
}

struct Forgetful : Ramp {
  bool flag = false;
};

struct Options {
  int64_t first = 0;
  int64_t second = 0;
};

struct Nested : Cube {
  Options options;

  Attributes attributes() { return {{"first", &options.first}}; }
};

struct Repeating : Cube {
  Options options;

  Attributes attributes() { return {{"first", &options.first}, {"second", &options.first}}; }
};

TEST(ExternalOp, MustNameEachMemberOnce) {
  const Tensor x = ones({1}, float64);
  EXPECT_TRUE(fails_with("it has 2 members, and attributes() names 1", [&] { call(Forgetful{}, {x}); }));
  EXPECT_TRUE(fails_with("it has 2 members, and attributes() names 1", [] { register_ops<Nested>(); }));
  EXPECT_TRUE(fails_with("'second' repeats", [&] { call(Repeating{}, {x}); }));
}

struct WrongGradient : Ramp {
  bool is_missing = false;

  Attributes attributes() { return {{"factor", &factor}, {"is_missing", &is_missing}}; }
  Tensors gradient(const Backward& backward) const {
    return is_missing ? Tensors() : Tensors{slice(backward.grad(), 0, 0, 1)};
  }
};

TEST(ExternalOp, MustGiveAGradientOfEachInputsShape) {
  for (const bool is_missing : {false, true}) {
    const auto slope = [&](const Tensor& x) { return grad({sum(call(WrongGradient{{}, is_missing}, {x}))}, {x})[0]; };
    const Tensor x = Parameter(ones({3}, float64));
    EXPECT_TRUE(fails_with("ramp: the gradient", [&] { slope(x); }));
    EXPECT_TRUE(fails_with("ramp: the gradient", [&] { hybridize(slope)(x); }));
  }
}

}  // namespace
}  // namespace brim::testing
