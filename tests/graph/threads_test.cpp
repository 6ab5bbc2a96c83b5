// Cells and the generator among threads.

#include <latch>
#include <semaphore>
#include <set>
#include <thread>

#include "brim/framework/state/cell_lock.h"
#include "testing.h"

namespace brim::testing {
namespace {

void in_threads(const std::vector<std::function<void()>>& functions, int times) {
  std::latch start(std::ssize(functions));
  std::vector<std::jthread> threads;
  for (const auto& function : functions) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      for (int i = 0; i < times; ++i) function();
    });
  }
}

TEST(Threads, AddUpEveryGradient) {
  const Parameter w(zeros({3}));
  const auto backward = [&] { w.sum().backward(); };
  const auto graph = hybridize(backward);
  in_threads({backward, backward, graph, graph}, 200);
  EXPECT_TRUE(same(w.grad(), full({3}, 800.0)));
}

TEST(Threads, CountEveryUpdate) {
  const Buffer count(zeros({2}));
  const auto graph = hybridize([&] { count.assign(count + 1); });
  const auto by_argument = hybridize([](const Buffer& cell) { cell += 1; });
  in_threads({graph, graph, [&] { by_argument(count); }, [&] { count += 1; }, [&] { Buffer(count)[0] += 1; }}, 200);
  EXPECT_TRUE(same(count, tensor({1000.0, 800.0})));
}

TEST(Threads, TrainAsIfInTurnWhileOthersRead) {
  const auto train = [](int threads) {
    manual_seed(1);
    const nn::Sequential net{nn::Linear(4, 4), nn::BatchNorm1d(4)};
    const optim::Adam adam(net.parameters(), {.lr = 0.01});
    const optim::lr_scheduler::ExponentialLR schedule(adam, 0.99);
    const Tensor x = randn({8, 4});
    const auto step = hybridize([&] {
      adam.zero_grad();
      nn::mse_loss(net(x), x).backward();
      adam.step();
      schedule.step();
    });
    std::vector<std::function<void()>> functions(threads, step);
    functions.emplace_back([&] { net.state_dict(); });
    in_threads(functions, 120 / threads);
    return net.state_dict();
  };
  const TensorDict expected = train(1);
  for (const auto& [name, value] : train(3)) EXPECT_TRUE(same(value, expected.at(name))) << name;
}

TEST(Threads, SeeNoHalfOfAnUpdate) {
  const Buffer a(zeros({4096}));
  const Buffer b(zeros({4096}));
  const auto update = hybridize([&] { a += 1, b += 1; });
  const auto gap = hybridize([&] { return max(abs(a - b)); });
  const auto read = [&] { EXPECT_EQ(gap().item<float>(), 0); };
  in_threads({update, update, read, read}, 300);
}

TEST(Threads, ReadAndDrawWhileAnUpdateIsUnderWay) {
  const Buffer weight(ones({2}));
  const Buffer other(ones({2}));
  const auto serve = hybridize([&] { return nn::dropout(weight, 0.5); });
  std::binary_semaphore is_done(0);
  std::jthread reader;
  const detail::CellLock update({weight.impl().cell.get()});
  reader = std::jthread([&] {
    serve();
    other += weight;
    is_done.release();
  });
  EXPECT_TRUE(is_done.try_acquire_for(std::chrono::seconds(60)));
}

TEST(Threads, NeverDrawTheSameNumbers) {
  const auto draw = [] { return rand({}, float64); };
  const auto twice = hybridize([&] { return stack({draw(), draw()}); });
  std::mutex mutex;
  std::set<double> seen;
  const auto keep = [&](const Tensor& numbers) {
    const std::lock_guard lock(mutex);
    for (const double number : numbers.to_vector<double>()) seen.insert(number);
  };
  in_threads({[&] { keep(twice()); }, [&] { keep(twice()); }, [&] { keep(draw()); }}, 200);
  EXPECT_EQ(seen.size(), 1000);
}

}  // namespace
}  // namespace brim::testing
