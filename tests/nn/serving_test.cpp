// What a program that runs for long, or on many threads, relies on.

#include <malloc.h>

#include <latch>
#include <thread>

#include "testing.h"

namespace brim::testing {
namespace {

nn::Sequential small_net() {
  return nn::Sequential{nn::ReflectionPad2d(1), nn::Conv2d(3, 16, 3),  nn::BatchNorm2d(16),      nn::ReLU(),
                        nn::MaxPool2d(2),       nn::Conv2d(16, 16, 3), nn::AdaptiveAvgPool2d(1), nn::Flatten(),
                        nn::Linear(16, 4)};
}

nn::LoadedModule loaded_net() {
  const TemporaryFolder folder;
  small_net().export_to(folder / "net.brim", rand({1, 3, 8, 8}));
  return load(folder / "net.brim");
}

TEST(Serving, ALimitHoldsForOneThreadAndOneScope) {
  const int all = get_num_threads();
  set_num_threads(4);
  {
    const ThreadLimit limit(2);
    EXPECT_EQ(get_num_threads(), 2);
    std::jthread([] { EXPECT_EQ(get_num_threads(), 4); }).join();
    std::atomic<int> parts = 0;
    detail::parallel_for(4, detail::elements_per_thread, [&](int64_t /*begin*/, int64_t /*end*/) { ++parts; });
    EXPECT_EQ(parts, 2);
    const ThreadLimit wider(9);
    EXPECT_EQ(get_num_threads(), 4);
  }
  EXPECT_EQ(get_num_threads(), 4);
  EXPECT_TRUE(fails_with("thread limit: 0 is not between", [] { const ThreadLimit none(0); }));
  set_num_threads(all);
}

TEST(Serving, EightThreadsGiveTheResultsOfOne) {
  constexpr int callers = 8;
  const nn::LoadedModule net = loaded_net();
  Tensors inputs;
  for (int i = 0; i < 6; ++i) inputs.push_back(rand({1 + i % 2, 3, 24 + 8 * i, 40}));
  std::vector<Tensors> results(callers);
  std::latch start(callers);
  std::vector<std::jthread> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      const ThreadLimit limit(1 + caller % 2);
      start.arrive_and_wait();
      for (size_t i = 0; i < 3 * inputs.size(); ++i)
        results[caller].push_back(net(inputs[(caller + i) % inputs.size()]));
    });
  }
  threads.clear();
  const ThreadLimit one(1);
  for (int caller = 0; caller < callers; ++caller) {
    for (size_t i = 0; i < results[caller].size(); ++i) {
      ASSERT_TRUE(same(results[caller][i], net(inputs[(caller + i) % inputs.size()]))) << caller;
    }
  }
}

class LongRun : public ::testing::Test {
 protected:
  void SetUp() override {
    if (heap_bytes() == 0) GTEST_SKIP() << "a sanitizer has taken malloc's place";
  }

  static int64_t heap_bytes() {
    const auto heap = mallinfo2();
    return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
  }

  /// How far the heap grows over `count` steps, once `warm` have filled the caches.
  static int64_t growth(int warm, int count, const std::function<void(int)>& step) {
    for (int i = 0; i < warm; ++i) step(i);
    const int64_t before = heap_bytes();
    for (int i = warm; i < warm + count; ++i) step(i);
    return heap_bytes() - before;
  }
};

TEST_F(LongRun, TrainingKeepsItsMemory) {
  nn::Sequential net{nn::Linear(8, 32), nn::BatchNorm1d(32), nn::Tanh(), nn::Dropout(0.1), nn::Linear(32, 4)};
  optim::Adam adam(net.parameters());
  const auto step = [&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
  };
  const auto whole = hybridize(step);
  // The least leak, one block of 32 bytes for each step, would be ten times this.
  constexpr int64_t slack = 32'000;
  EXPECT_LE(growth(20, 10'000, [&](int /*i*/) { whole(randn({40, 8}), randint(0, 4, {40})); }), slack);
  EXPECT_LE(growth(20, 10'000, [&](int /*i*/) { step(randn({40, 8}), randint(0, 4, {40})); }), slack);
  net.hybridize();
  EXPECT_LE(growth(20, 10'000, [&](int /*i*/) { step(randn({40, 8}), randint(0, 4, {40})); }), slack);
}

TEST_F(LongRun, NewShapesKeepTheirMemory) {
  const nn::LoadedModule net = loaded_net();
  // The largest come first, since a thread's working memory grows to fit.
  const auto call = [&](int i) { net(rand({1, 3, 45 - i / 32, 39 - i % 32})); };
  const int64_t first_plans = growth(1, 20, call);
  EXPECT_LE(growth(200, 1000, call), first_plans);
}

}  // namespace
}  // namespace brim::testing
