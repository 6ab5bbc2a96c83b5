#pragma once

#include <bit>
#include <string>

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/array.h"
#include "brim/framework/scalar.h"
#include "brim/ops/engine/loop_nest.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {

inline constexpr int64_t warp_threads = 32;
inline constexpr int64_t block_threads = 256;
/// The most that a thread loads or stores with one instruction.
inline constexpr int64_t vector_bytes = 16;
/// Enough threads to keep any GPU busy.
inline constexpr int64_t plenty_of_threads = int64_t{1} << 18U;

/// A kernel's parameter. On the device it is a struct whose members, in the order added, all take whole 64-bit words.
class Words {
 public:
  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }
  /// A `Slot` of the prelude, filled with copies of one element.
  void add_element(const std::byte* element, int64_t bytes);
  void add_element(const Scalar& value, DType dtype);
  /// A `Divisor` of the prelude.
  void add_divisor(int64_t size);

  const auto& list() const { return words_; }

 private:
  static constexpr size_t word_bytes = 8;

  template <class Value>
  void add_one(const Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      words_.push_back(static_cast<int64_t>(value));
    } else {
      // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer is one word
      const auto words = std::bit_cast<std::array<int64_t, sizeof(Value) / word_bytes>>(value);
      words_.append(words.begin(), words.end());
    }
  }
  void add_one(const Ints& values) { words_.append(values.begin(), values.end()); }
  void add_one(const Words& other) { words_.append(other.words_.begin(), other.words_.end()); }
  /// A `Nest` of the prelude.
  void add_one(const LoopNest& nest);

  SmallVector<int64_t, 64> words_;
};

/// An input as it is, or a copy on the GPU of a 0-d one that came along from the CPU.
class GpuInput {
 public:
  explicit GpuInput(const Array& given) : given_(given) {
    if (given.device.is_cpu()) copy_.emplace(given, given.dtype, Ints(), device());
  }
  const Array& operator*() const { return copy_ ? **copy_ : given_; }

 private:
  const Array& given_;
  std::optional<StagedInput> copy_;
};

/// Runs the kernel that `source` defines after the prelude, with at most `threads` threads: it must stride over its
/// work. Each source is compiled once.
void launch(const std::string& source, int64_t threads, const Words& argument);
/// The same with blocks of another size, which must stride over their work too.
void launch(const std::string& source, Grid grid, const Words& argument);

/// The farthest that an element lies from the first, or the number of elements if that is more.
int64_t reach_of(const Array& array);
int64_t reach_of(const LoopNest& nest);
/// The line of source that defines `Index`: 32 bits, which are much faster, where they leave room to spare.
std::string index_type(int64_t reach);

/// The name on the device of a type that only moves data.
std::string_view item_type(int64_t bytes);
/// The largest power of two, up to `vector_bytes`, that divides the address. Null is fully aligned.
int64_t alignment_of(const std::byte* data);

}  // namespace brim::detail::cuda
