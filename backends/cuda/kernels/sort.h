#pragma once

#include <memory>

#include "brim/framework/array.h"
#include "brim/framework/runtime/allocator.h"

namespace brim::detail::cuda {

struct SortOrder {
  bool descends = false;
  /// NaN is otherwise the largest.
  bool has_nan_first = false;
  int64_t added_to_negatives = 0;
};

/// The first `kept` elements in the order of each line, for a kernel to read. Equal ones keep their order.
class SortedLines {
 public:
  SortedLines(const Array& x, int axis, int64_t kept, const SortOrder& order);

  /// Source for `Entry`, which has a `key` and a `position`, and for `count_before(entries, length, entry)`.
  const std::string& definitions() const { return definitions_; }
  const std::byte* entries() const { return storage_ ? storage_->data() : nullptr; }
  /// In entries, for each axis of `x`. A line's are adjacent, and an axis of size 1 has stride 0.
  const Ints& strides() const { return strides_; }

 private:
  std::string definitions_;
  Ints strides_;
  std::unique_ptr<Storage> storage_;
};

}  // namespace brim::detail::cuda
