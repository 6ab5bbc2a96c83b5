#include <cstdlib>

#include "testing.h"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define BRIM_COUNTS_ALLOCATIONS
namespace {
thread_local int64_t allocations = 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's own name for its allocator
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}
#endif

namespace brim::testing {
namespace {

TEST(Plan, AllocatesNothingPerNodeWhenWarm) {
#ifndef BRIM_COUNTS_ALLOCATIONS
  GTEST_SKIP() << "the sanitizer has its own malloc";
#else
  const auto count_for = [](int blocks) {
    const nn::Sequential block{nn::ReflectionPad2d(1),
                               nn::Conv2d(16, 16, 3),
                               nn::InstanceNorm2d(16),
                               nn::ReLU(),
                               nn::MaxPool2d(3, {.stride = 1, .padding = 1}),
                               nn::Linear(24, 24)};
    const auto slope = hybridize([&](const Tensor& x) {
      Tensor y = x;
      for (int i = 0; i < blocks; ++i) y = block(y) + y;
      return grad({sum(y)}, {x})[0];
    });
    const Parameter x(randn({4, 16, 24, 24}));
    slope(x);
    const int64_t before = allocations;
    slope(x);
    return allocations - before;
  };
  const int threads = get_num_threads();
  set_num_threads(1);
  EXPECT_EQ(count_for(6), count_for(2));
  set_num_threads(threads);
#endif
}

}  // namespace
}  // namespace brim::testing
