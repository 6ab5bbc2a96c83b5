#include <brim/framework/runtime/cpu_quota.h>
#include <brim/framework/runtime/thread_pool.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <latch>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "testing.h"

namespace brim::testing {
namespace {

TEST(SmallVector, KeepsItsElementsThroughCopiesAndMoves) {
  for (const int count : {1, 2, 3, 40}) {  // inline, full, and on the heap
    SmallVector<std::string, 2> original;
    for (int i = 0; i < count; ++i) original.push_back(std::string(30, 'a') + std::to_string(i));
    SmallVector<std::string, 2> copy = original;
    SmallVector<std::string, 2> moved = std::move(copy);
    EXPECT_EQ(moved, original);
    copy = {"replaced"};
    copy = std::move(moved);
    EXPECT_EQ(copy, original);
  }
}

TEST(SmallVector, InsertsErasesAndResizes) {
  SmallVector<int, 2> numbers{1, 3};
  numbers.push_back(numbers[0]);  // its own element, while it grows
  numbers.insert_at(1, 2);
  numbers.erase_at(0);
  numbers.resize(4, 9);
  EXPECT_EQ(numbers, (SmallVector<int, 2>{2, 3, 1, 9}));
}

TEST(SmallVector, DestroysEachElementOnce) {
  const auto shared = std::make_shared<int>();
  {
    SmallVector<std::shared_ptr<int>, 2> holders(5, shared);
    holders.pop_back();
    EXPECT_EQ(shared.use_count(), 5);
  }
  EXPECT_EQ(shared.use_count(), 1);
}

TEST(Allocator, ReusesAFreedBuffer) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the cache is off under the address sanitizer";
#endif
  constexpr int64_t bytes = 1 << 20;
  empty_cache();
  const std::byte* first = detail::Storage(bytes, Device()).data();
  EXPECT_EQ(memory_stats().cached_bytes, bytes);
  const detail::Storage similar(bytes - 100, Device());
  EXPECT_EQ(similar.data(), first);
  EXPECT_EQ(memory_stats().cached_bytes, 0);
}

TEST(Allocator, KeepsSmallBuffersApart) {
  for (int round = 0; round < 2; ++round) {
    std::vector<std::pair<std::unique_ptr<detail::Storage>, int64_t>> held;
    for (int64_t bytes = 1000; bytes < 4200; bytes += 8) {
      held.emplace_back(std::make_unique<detail::Storage>(bytes, Device()), bytes);
      std::fill_n(held.back().first->data(), bytes, std::byte(bytes / 8));
    }
    for (const auto& [storage, bytes] : held) {
      ASSERT_EQ(std::count(storage->data(), storage->data() + bytes, std::byte(bytes / 8)), bytes);
    }
  }
}

TEST(Allocator, CountsWhatIsInUse) {
  constexpr int64_t bytes = 1 << 16;
  empty_cache();
  const int64_t before = memory_stats().used_bytes;
  {
    const detail::Storage storage(bytes, Device());
    EXPECT_EQ(memory_stats().used_bytes, before + bytes);
  }
  EXPECT_EQ(memory_stats().used_bytes, before);
  EXPECT_EQ(memory_stats().peak_bytes, before + bytes);
  empty_cache();
  EXPECT_EQ(memory_stats().cached_bytes, 0);
}

TEST(Allocator, RefusesWhatItCannotGive) {
  EXPECT_THROW(detail::Storage(int64_t{1} << 50, Device()), MemoryError);
  EXPECT_TRUE(fails_with("overflows", [] { zeros({int64_t{1} << 40, int64_t{1} << 40}); }));
}

class Threads : public ::testing::Test {
 protected:
  void TearDown() override { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

TEST_F(Threads, CoverEachItemOnce) {
  for (const int threads : {1, 2, 5}) {
    set_num_threads(threads);
    std::vector<int> visits(103);
    std::mutex mutex;
    std::set<std::thread::id> workers;
    std::latch all_started(threads);
    detail::parallel_for(std::ssize(visits), detail::elements_per_thread, [&](int64_t begin, int64_t end) {
      std::unique_lock lock(mutex);
      for (int64_t i = begin; i < end; ++i) ++visits[i];
      if (!workers.insert(std::this_thread::get_id()).second) return;
      lock.unlock();
      all_started.arrive_and_wait();
    });
    EXPECT_EQ(visits, std::vector(visits.size(), 1));
    EXPECT_EQ(workers.size(), threads);
  }
}

TEST_F(Threads, TakeOverFromOneThatLags) {
  set_num_threads(2);
  std::atomic<bool> is_last_done = false;
  std::vector<int> visits(64);
  detail::parallel_for(64, detail::elements_per_thread, [&](int64_t begin, int64_t end) {
    // The second thread is held in its first piece until the end of its part has been done for it.
    for (int i = 0; i < (begin == 32 ? 5000 : 1) && !is_last_done; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_TRUE(begin != 32 || is_last_done);
    for (int64_t i = begin; i < end; ++i) ++visits[i];
    if (end == 64) is_last_done = true;
  });
  EXPECT_EQ(visits, std::vector(64, 1));
}

TEST(ThreadPool, DoesNotWaitForAHelperThatHasNotStarted) {
  static std::array<pthread_t, 2> takers;
  static std::latch both_started(2);
  const auto note = [](const void* meets, int part) {
    takers[part] = pthread_self();
    if (meets != nullptr) both_started.arrive_and_wait();
  };
  detail::run_parts(2, note, &both_started);
  ASSERT_NE(takers[1], pthread_self());

  // A signal's handler holds the helper, as the scheduler of a busy machine would.
  static std::atomic<bool> is_held = false;
  const auto previous = std::signal(SIGUSR1, [](int) {
    for (is_held = true; is_held;) sched_yield();
  });
  pthread_kill(takers[1], SIGUSR1);
  while (!is_held) sched_yield();
  detail::run_parts(2, note, nullptr);
  is_held = false;
  std::signal(SIGUSR1, previous);
  EXPECT_EQ(takers[1], pthread_self());
}

TEST_F(Threads, PassOnTheFirstPartsError) {
  set_num_threads(3);
  EXPECT_TRUE(fails_with("from 0", [] {
    detail::parallel_for(3, detail::elements_per_thread,
                         [](int64_t begin, int64_t /*end*/) { throw ValueError("from " + std::to_string(begin)); });
  }));
}

TEST_F(Threads, DoNotChangeARandomSum) {
  Tensors sums;
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    manual_seed(7);
    sums.push_back(randn({300'001}).sum());
  }
  EXPECT_TRUE(same(sums[1], sums[0]));
}

TEST_F(Threads, MustBeAtLeastOne) { EXPECT_THROW(set_num_threads(0), ValueError); }

/// A depthwise, a grouped and a plain convolution of ones, for which each tap's gradient counts the windows.
bool counts_windows(int64_t batch) {
  return std::ranges::all_of(std::array<int64_t, 3>{32, 2, 1}, [&](int64_t groups) {
    const Parameter weight(ones({32, 32 / groups, 3, 3}));
    const Tensor y = convolution(ones({batch, 32, 22, 22}), weight, {}, {.groups = groups});
    return all(y == 9 * 32 / groups).item<bool>() && all(grad({sum(y)}, {weight})[0] == batch * 400).item<bool>();
  });
}

TEST_F(Threads, AreNotCountedOnWithinAParallelRegion) {
  set_num_threads(3);
  const auto planned =
      hybridize([](const Tensor& x) { return convolution(x, ones({32, 1, 3, 3}), {}, {.groups = 32}); }, true);
  planned(zeros({8, 32, 22, 22}));
  EXPECT_TRUE(counts_windows(8));
  // One of the threads stays out, and would never come to a barrier.
  detail::parallel_for(3, detail::elements_per_thread, [&](int64_t begin, int64_t /*end*/) {
    if (begin == 1) return;
    EXPECT_TRUE(counts_windows(8));
    EXPECT_TRUE(same(planned(ones({8, 32, 22, 22})), full({8, 32, 20, 20}, 9.0)));
  });
}

TEST_F(Threads, LeaveNoLockHeldInAForkedChild) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer has locks of its own, which a fork among threads leaves held";
#elif defined(BRIM_EMULATED)
  GTEST_SKIP() << "QEMU aborts when a forked child starts a thread";
#endif
  set_num_threads(2);
  const Buffer matrix(ones({300, 300}));
  const Buffer total(zeros({100'000}));
  const auto layer = hybridize([&](const Tensor& x) { return matmul(x, matrix); });
  const auto add = hybridize([&] { total.assign(total + 1); });
  const auto work = [&](int64_t round) {
    add();
    matrix.assign(ones({300, 300}));
    return counts_windows(1 + round % 50) && same(layer(ones({2, 300})), full({2, 300}, 300.0));
  };
  ASSERT_TRUE(work(0));
  const auto keep_working = [&](const std::stop_token& stop) {
    for (int64_t round = 0; !stop.stop_requested(); ++round) round % 500 == 0 ? void(work(round / 500)) : add();
  };
  const std::array others{std::jthread(keep_working), std::jthread(keep_working)};
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(work(round) && min(total).item<float>() == max(total).item<float>() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

class CpuQuota : public ::testing::Test {
 protected:
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(folder_ / name).parent_path());
    write_file(folder_ / name, text);
  }
  std::optional<int> quota(const std::string& membership) const {
    write("membership", membership);
    return detail::cpu_quota(folder_ / "membership", folder_.path());
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(CpuQuota, IsTheLeastOfTheGroupsAboveRoundedUp) {
  write("pod/cpu.max", "250000 100000\n");
  write("pod/free/cpu.max", "max 100000\n");
  write("pod/wide/cpu.max", "800000 100000\n");
  write("pod/a:b c/cpu.max", "5000 100000\n");
  EXPECT_EQ(quota("0::/pod/free\n"), 3);
  EXPECT_EQ(quota("0::/pod/wide\n"), 3);
  EXPECT_EQ(quota("0::/pod/a:b c\n"), 1);
  EXPECT_EQ(quota("0::/\n"), std::nullopt);
  write("cpu.max", "200000 100000\n");
  EXPECT_EQ(quota("0::/\n"), 2);
}

TEST_F(CpuQuota, IsReadFromVersionOne) {
  for (const std::string group : {"cpu/", "cpu/job/"}) write(group + "cpu.cfs_period_us", "50000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/job/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(quota("5:memory:/other\n4:cpu,cpuacct:/job\n0::/\n"), 4);
  EXPECT_EQ(quota("5:cpuset:/job\n4:cpuacct:/job\n3:cpu:/\n"), std::nullopt);
  // A container sees its own group as the root, under the host's name for it.
  write("cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(quota("4:cpu,cpuacct:/docker/1f2e\n"), 2);
}

TEST_F(CpuQuota, IsNoneWhereTheFilesMakeNoSense) {
  for (const char* text : {"", "0 100000", "100000 0", "100000", "99999999999999999999 1", "9223372036854775807 1"}) {
    write("cpu.max", text);
    EXPECT_EQ(quota("0::/\n"), std::nullopt) << text;
  }
  for (const char* text : {"", "0", "0::", "0::a", "::///"}) EXPECT_EQ(quota(text), std::nullopt) << text;
  EXPECT_EQ(detail::cpu_quota("", ""), std::nullopt);
}

}  // namespace
}  // namespace brim::testing
