#include <atomic>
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
    detail::parallel_for(std::ssize(visits), detail::elements_per_thread, [&](int64_t begin, int64_t end) {
      const std::lock_guard lock(mutex);
      workers.insert(std::this_thread::get_id());
      for (int64_t i = begin; i < end; ++i) ++visits[i];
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

}  // namespace
}  // namespace brim::testing
