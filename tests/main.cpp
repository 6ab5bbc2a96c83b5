#include "testing.h"

namespace brim::testing {
namespace {

/// Every test starts from the same random state, whichever ran before it.
struct Reseed : ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { manual_seed(0); }
};

}  // namespace
}  // namespace brim::testing

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new brim::testing::Reseed);
  return RUN_ALL_TESTS();
}
