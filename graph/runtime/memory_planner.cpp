#include "brim/graph/runtime/memory_planner.h"

#include <map>
#include <queue>
#include <set>

#include "brim/framework/util/ints.h"

namespace brim::detail {
namespace {

constexpr int64_t alignment = 64;

class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [length, offset] = *fit;
      remove_gap(offset);
      if (length > bytes) add_gap(offset + bytes, length - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == size_) {
      offset = by_offset_.rbegin()->first;
      remove_gap(offset);
    }
    size_ = add_sizes("plan", offset, bytes);
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove_gap(offset);
      }
    }
    add_gap(offset, bytes);
  }

 private:
  void add_gap(int64_t offset, int64_t length) {
    by_offset_.emplace(offset, length);
    by_size_.emplace(length, offset);
  }
  int64_t remove_gap(int64_t offset) {
    const int64_t length = by_offset_.extract(offset).mapped();
    by_size_.erase({length, offset});
    return length;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

int64_t padded(int64_t bytes) {
  return multiply_sizes("plan", std::max<int64_t>(1, divide_up(bytes, alignment)), alignment);
}

}  // namespace

ArenaLayout plan_memory(const std::vector<Lifetime>& buffers) {
  Arena arena;
  ArenaLayout layout;
  using Ending = std::pair<int, size_t>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> live;
  for (size_t i = 0; i < buffers.size(); ++i) {
    for (; !live.empty() && live.top().first < buffers[i].first; live.pop()) {
      arena.give(layout.offsets[live.top().second], padded(buffers[live.top().second].bytes));
    }
    layout.offsets.push_back(arena.take(padded(buffers[i].bytes)));
    live.emplace(buffers[i].last, i);
  }
  layout.bytes = arena.size();
  return layout;
}

}  // namespace brim::detail
