#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "brim/framework/runtime/fork.h"
#include "brim/framework/util/ints.h"

namespace brim::detail {

/// The numbers that identify a cached plan or library call.
class CacheKey {
 public:
  void add(int64_t number) { numbers_.push_back(number); }
  void add(const Ints& numbers) {
    add(static_cast<int64_t>(numbers.size()));
    numbers_.append(numbers.begin(), numbers.end());
  }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(numbers_.data()), numbers_.size() * sizeof(int64_t)};
  }

 private:
  SmallVector<int64_t, 256> numbers_;
};

/// A bounded, thread-safe cache of immutable values that forgets the least recently used.
template <class Value>
class LruCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// `make` runs outside the lock, and nothing is cached if it throws.
  template <class Make>
  Pointer get(std::string_view key, const Make& make) {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = index_.find(key); found != index_.end()) {
        entries_.splice(entries_.begin(), entries_, found->second);
        return found->second->value;
      }
    }
    Pointer value = make();
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) return found->second->value;
    entries_.push_front({std::string(key), value});
    index_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return value;
  }

  bool contains(std::string_view key) {
    const std::lock_guard lock(mutex_);
    return index_.contains(key);
  }

  size_t size() {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }

 private:
  struct Entry {
    std::string key;
    Pointer value;
  };

  size_t capacity_;
  Mutex mutex_;
  std::list<Entry> entries_;  // most recently used first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace brim::detail
