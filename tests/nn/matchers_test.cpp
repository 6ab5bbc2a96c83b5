#include <brim/matchers.h>
#include <gmock/gmock.h>

#include <cmath>

namespace brim::testing {
namespace {

template <class Value, class Matcher>
std::string why_not(const Value& value, const Matcher& matcher) {
  ::testing::StringMatchResultListener listener;
  return ::testing::ExplainMatchResult(matcher, value, &listener) ? "it matches" : listener.str();
}

TEST(Matchers, AcceptModulesAndFunctions) {
  const nn::Sequential net{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.5)};
  EXPECT_THAT(net, MatchesEager(randn({8, 3})));
  const auto scaled = [](const Tensor& x, int factor) { return tanh(x) * factor; };
  EXPECT_THAT(scaled, MatchesEager(randn({5}), 3));
}

TEST(Matchers, NameAStaleTrace) {
  double scale = 1;
  const auto scaled = hybridize([&](const Tensor& x) { return x * scale; });
  scaled(ones({2}));
  scale = 2;
  EXPECT_THAT(why_not(scaled, MatchesEager(ones({2}))), ::testing::HasSubstr("Its trace is stale"));
}

TEST(Matchers, CompareTensors) {
  const Tensor expected = tensor({1.0F, NAN, INFINITY, 100.0F});
  EXPECT_THAT(tensor({1.0F, NAN, INFINITY, 100.0005F}), TensorNear(expected));
  EXPECT_THAT(tensor({1.5F, NAN, INFINITY, 100.0F}), TensorNear(expected, 0, 0.5));
  EXPECT_THAT(why_not(tensor({1.0F, 2.0F, INFINITY, 101.0F}), TensorNear(expected)),
              ::testing::HasSubstr("2 of 4 elements differ, the first at 1"));
  EXPECT_EQ(why_not(ones({1}), TensorNear(ones({3}))), "whose shape is (1,)");
  EXPECT_EQ(why_not(Tensor(), TensorNear(expected)), "which is undefined");
}

}  // namespace
}  // namespace brim::testing
