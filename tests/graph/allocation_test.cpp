#include <cstdlib>

#include "testing.h"

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define BRIM_COUNTS_ALLOCATIONS
namespace {
thread_local int64_t allocations = 0;
thread_local size_t allocated_bytes = 0;
}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's own name for its allocator
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* malloc(size_t bytes) {
  ++allocations;
  allocated_bytes += bytes;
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

TEST(Plan, TakesWorkInProportionToItsNodesWeightsAndArguments) {
#ifndef BRIM_COUNTS_ALLOCATIONS
  GTEST_SKIP() << "the sanitizer has its own malloc";
#else
  const std::function<void(int)> jobs[] = {
      [](int nodes) {
        const auto chain = hybridize([=](Tensor x) {
          for (int i = 0; i < nodes; ++i) x = tanh(matmul(x, x));
          return x.sum();
        });
        chain(ones({2, 2}).requires_grad_()).backward();
      },
      [](int weights) {
        nn::Sequential net;
        for (int i = 0; i < weights; ++i) net.append(nn::Linear(2, 2));
        net.load_state_dict(net.state_dict());
        net.hybridize();
        net(ones({1, 2})).sum().backward();
      },
      [](int arguments) {
        Tensors cells;
        for (int i = 0; i < arguments; ++i) cells.push_back(Parameter(ones({2})));
        hybridize([](const Tensors& all) { return stack(all, 0).sum(); })(cells).backward();
      }};
  for (const auto& job : jobs) {
    const auto cost = [&](int size) {
      const std::pair before(allocations, allocated_bytes);
      job(size);
      return std::pair(allocations - before.first, allocated_bytes - before.second);
    };
    const auto small = cost(200);
    const auto large = cost(2000);
    EXPECT_LT(large.first, 11 * small.first) << &job - jobs;
    EXPECT_LT(large.second, 13 * small.second) << &job - jobs;  // a vector grows by doubling
  }
#endif
}

}  // namespace
}  // namespace brim::testing
