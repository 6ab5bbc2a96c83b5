#include <algorithm>
#include <cstring>

#include "brim/backends/cpu/pad/small.h"
#include "brim/backends/cpu/pad/tile.h"
#include "brim/backends/cpu/util/short_copy.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cpu {
namespace {

/// Rows are written a stretch at a time, this many bytes of them together, which stay in the first-level cache.
constexpr int64_t strip_bytes = 2048;
/// From here on, plain copies beat shuffles of any width.
constexpr int64_t long_row_bytes = 1024;
constexpr int64_t no_constant = -1;

/// The same stretch of several rows. Strides are in bytes.
struct Strip {
  std::byte* to;
  const std::byte* from;
  int64_t rows;
  int64_t to_stride;
  int64_t from_stride;
};

template <class Copy>
void for_each_block(const Strip strip, int64_t count, int64_t step, int64_t bytes, const Copy& copy) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    std::byte* to = strip.to + row * strip.to_stride;
    const std::byte* from = strip.from + row * strip.from_stride;
    for (int64_t i = 0; i < count; ++i) copy(to + i * bytes, from + i * step, bytes);
  }
}

/// Copies `count` blocks of each row, whose sources are `step` apart.
void copy_blocks(const Strip& strip, int64_t count, int64_t step, int64_t bytes) {
  if (step == bytes) bytes *= std::exchange(count, 1);
  if (bytes <= longest_short_copy) {
    return with_move_size(bytes, [&]<int64_t Size>() {
      for_each_block(strip, count, step, bytes, [](auto... block) { copy_short<Size>(block...); });
    });
  }
  if (const auto copy = moving_kernel().copy) return for_each_block(strip, count, step, bytes, copy);
  for_each_block(strip, count, step, bytes, [](auto... block) { std::memcpy(block...); });
}

/// Fills `bytes` of each row.
void fill(Strip strip, const FillPattern& pattern, int64_t bytes) {
  constexpr int64_t period = sizeof(pattern);
  strip.from = pattern.data();
  strip.from_stride = 0;
  if (bytes < period) return copy_blocks(strip, 1, 0, bytes);
  for (int64_t row = 0; row < strip.rows; ++row) {
    std::byte* to = strip.to + row * strip.to_stride;
    std::fill_n(reinterpret_cast<FillPattern*>(to), bytes / period, FillPattern(pattern));
    std::memcpy(to + bytes - period, pattern.data(), period);
  }
}

class PadKernel {
 public:
  PadKernel(PadNest&& nest, DType dtype, std::span<const Scalar> constants)
      : nest_(std::move(nest)), patterns_(std::max<size_t>(1, constants.size())) {
    for (size_t i = 0; i < constants.size(); ++i) {
      FillPattern& pattern = patterns_[i];
      constants[i].store(dtype, pattern.data());
      for (int64_t size = item_size(dtype); size < std::ssize(pattern); size *= 2) {
        std::memcpy(&pattern[size], pattern.data(), size);
      }
    }
    // A tile holds one constant, so a pad with several goes without.
    if (std::count(patterns_.begin(), patterns_.end(), patterns_[0]) < std::ssize(patterns_)) return;
    patterns_.resize(1);
    if (nest_.loops.back().source.size * nest_.block_bytes < long_row_bytes) {
      tile_ = PadTile::compile(nest_, moving_kernel(true), patterns_[0]);
    }
    if (!tile_) tile_ = PadTile::compile(nest_, moving_kernel(), patterns_[0]);
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    parallel_for(nest_.block_count, divide_up(nest_.block_bytes, sizeof(float)), [&](int64_t begin, int64_t end) {
      while (begin < end) write(nest_.take_box(begin, end), 0, {outputs[0].data, inputs[0].data, 1}, no_constant);
    });
  }

 private:
  /// Writes the rows of `strip`, each of which is all that the loops from `level` inwards cover of `box`.
  /// `constant` is 2 * axis + side for the latest axis in whose constant border they lie.
  void write(const PadBox& box, int level, Strip strip, int64_t constant) const {
    const PadLoop& loop = nest_.loops[level];
    const bool is_whole = level >= box.whole_from;
    if (constant != no_constant && is_whole && patterns_.size() == 1) {
      return fill({.to = strip.to, .rows = 1}, patterns_[0], strip.rows * strip.to_stride);
    }
    int64_t row = 0;
    if (tile_ && level == tile_->level && is_whole) {
      const PadSource source{strip.from, strip.from_stride};
      row = tile_->write(strip.to, {&source, 1}, strip.rows);
    }
    const bool is_last = level + 1 == nest_.depth();
    const int64_t together = is_last && strip.rows > 1 ? 1 + strip_bytes / strip.to_stride : 1;
    const auto write_stretch = [&](int64_t position, int64_t count, Stretch stretch) {
      const int64_t side = 2 * loop.axis + (stretch.from == Stretch::constant_after ? 1 : 0);
      const int64_t owner = stretch.from < 0 ? std::max(constant, side) : constant;
      std::byte* to = strip.to + row * strip.to_stride + position * loop.to_stride;
      const std::byte* from =
          strip.from + row * strip.from_stride + std::max<int64_t>(0, stretch.from) * loop.from_stride;
      const int64_t step = stretch.step * loop.from_stride;
      if (!is_last) return write(box, level + 1, {to, from, count, loop.to_stride, step}, owner);
      const Strip part{to, from, std::min(together, strip.rows - row), strip.to_stride, strip.from_stride};
      if (owner == no_constant) return copy_blocks(part, count, step, nest_.block_bytes);
      fill(part, patterns_[owner % patterns_.size()], count * nest_.block_bytes);
    };
    // The first border of a wrap comes last, when the far end that it copies is in the cache.
    const int64_t begin = box.begins[level];
    const int64_t end = box.ends[level];
    const int64_t start = loop.source.mode == PadMode::wrap ? std::clamp(loop.source.before, begin, end) : begin;
    for (; row < strip.rows; row += together) {
      loop.for_each_stretch(start, end, write_stretch);
      loop.for_each_stretch(begin, start, write_stretch);
    }
  }

  PadNest nest_;
  SmallVector<FillPattern, 2> patterns_;
  std::shared_ptr<const PadTile> tile_;
};

Kernel pad_kernel(const Array& input, const Array& output, std::span<const PaddedAxis> axes,
                  std::span<const Scalar> constants) {
  const Ints order = memory_order(output);
  PadNest nest(PadDirection::forward, input, output, order, axes);
  if (!is_small(nest)) return with_dense_output(PadKernel(std::move(nest), input.dtype, constants), output, order);
  auto small = [nest = std::move(nest)](Arrays inputs, Arrays outputs) {
    write_small(nest, outputs[0].data, inputs[0].data);
  };
  return with_dense_output(std::move(small), output, order);
}

bool pad_if_small(const Array& input, const Array& output, std::span<const PaddedAxis> axes) {
  const Ints order = memory_order(output);
  const PadNest nest(PadDirection::forward, input, output, order, axes);
  if (!is_small(nest) || !is_dense(output, order)) return false;
  write_small(nest, output.data, input.data);
  return true;
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::pad.set(Device(), pad_kernel);
  kernels::pad_if_small.set(Device(), pad_if_small);
}

}  // namespace brim::detail::cpu
