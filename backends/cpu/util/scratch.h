#pragma once

#include <cstdint>
#include <memory>

#include "brim/framework/util/ints.h"

namespace brim::detail::cpu {

/// Working memory for a kernel to keep as a `thread_local`, so that a warm call allocates nothing.
class Scratch {
 public:
  /// Room for `count` elements, on a cache line. What it held before is lost.
  template <class T>
  T* take(int64_t count) {
    const int64_t lines = divide_up(count * int64_t{sizeof(T)}, sizeof(Line));
    if (lines > capacity_) {
      lines_ = std::make_unique_for_overwrite<Line[]>(lines);
      capacity_ = lines;
    }
    return reinterpret_cast<T*>(lines_.get());
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  std::unique_ptr<Line[]> lines_;
  int64_t capacity_ = 0;
};

}  // namespace brim::detail::cpu
