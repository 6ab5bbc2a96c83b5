#include "testing.h"

namespace brim::testing {
namespace {

TEST(WithoutGpu, AskingForOneIsAnError) {
  if (cuda::is_available()) GTEST_SKIP() << "there is a GPU";
  EXPECT_TRUE(fails_with("device cuda is not available", [] { ones({2}).to("cuda"); }));
  EXPECT_TRUE(fails_with("device cuda is not available", [] { zeros({0}, float32, "cuda"); }));
  EXPECT_TRUE(fails_with("device cuda is not available", [] { rand({2}, float32, "cuda"); }));
  EXPECT_TRUE(fails_with("device cuda is not available", [] { cuda::device_name(); }));
}

}  // namespace
}  // namespace brim::testing
