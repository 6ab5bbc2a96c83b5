#include "denoiser.h"

#include <brim/matchers.h>
#include <gmock/gmock.h>

using namespace tutorial;

TEST(Denoiser, RunsAsAGraphAsItDoesEagerly) {
  manual_seed(0);
  const Denoiser net;
  EXPECT_THAT(net, MatchesEager(rand({2, 3, 16, 16})));
  EXPECT_THAT(net, MatchesEager(rand({1, 3, 9, 21})));
}

TEST(Denoiser, KeepsItsResultsWhenHybridized) {
  Denoiser net;
  const Tensor x = rand({2, 3, 16, 16});
  const Tensor eager = net(x);
  net.hybridize();
  EXPECT_THAT(net(x), TensorNear(eager, /*rtol=*/1e-4));
}
