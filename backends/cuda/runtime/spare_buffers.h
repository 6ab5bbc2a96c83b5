#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace brim::detail::cuda {

/// Keeps freed small buffers of the GPU, because the driver's pool takes as long as a small kernel to give or take one.
/// All work is on one stream, so a buffer may be used again at once.
class SpareBuffers {
 public:
  /// What to allocate for a request, so that similar ones can share buffers.
  static size_t capacity_for(size_t bytes) { return bytes > largest ? bytes : std::bit_ceil(std::max(bytes, least)); }

  /// Null if there is none.
  std::byte* take(size_t capacity) {
    if (capacity > largest) return nullptr;
    const std::lock_guard lock(mutex_);
    std::vector<std::byte*>& list = spares_[std::bit_width(capacity)];
    if (list.empty()) return nullptr;
    std::byte* data = list.back();
    list.pop_back();
    spare_bytes_ -= capacity;
    return data;
  }

  /// Notes a buffer that comes from the driver.
  void add(std::byte* data, size_t capacity) {
    const std::lock_guard lock(mutex_);
    if (capacity <= largest) capacities_[data] = capacity;
  }

  /// False if the buffer must go back to the driver.
  bool keep(std::byte* data) {
    const std::lock_guard lock(mutex_);
    const auto found = capacities_.find(data);
    if (found == capacities_.end()) return false;
    if (spare_bytes_ + found->second > max_spare_bytes) {
      capacities_.erase(found);
      return false;
    }
    spare_bytes_ += found->second;
    spares_[std::bit_width(found->second)].push_back(data);
    return true;
  }

  /// For the caller to give back to the driver.
  std::vector<std::byte*> take_all() {
    const std::lock_guard lock(mutex_);
    std::vector<std::byte*> all;
    for (std::vector<std::byte*>& list : spares_) all.insert(all.end(), list.begin(), list.end());
    for (std::byte* data : all) capacities_.erase(data);
    spares_ = {};
    spare_bytes_ = 0;
    return all;
  }

 private:
  static constexpr size_t least = 256;
  static constexpr size_t largest = size_t{2} << 20U;
  static constexpr size_t max_spare_bytes = size_t{256} << 20U;

  std::mutex mutex_;
  std::array<std::vector<std::byte*>, std::bit_width(largest) + 1> spares_;
  std::unordered_map<std::byte*, size_t> capacities_;
  size_t spare_bytes_ = 0;
};

}  // namespace brim::detail::cuda
