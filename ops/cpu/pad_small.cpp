#include "brim/ops/cpu/pad_small.h"

#include <array>

#include "brim/ops/cpu/short_copy.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t most_rows = 512;
constexpr int64_t most_bytes = 32768;

using RowOffsets = std::array<int64_t, most_rows>;

/// Lists where each row starts in the source.
std::span<const int64_t> list_rows(const PadNest& nest, RowOffsets& offsets) {
  // The list grows from its end, so that what it holds is overwritten last.
  int64_t* const end = offsets.data() + offsets.size();
  int64_t* inner = end - 1;
  *inner = 0;
  for (int level = nest.depth() - 2; level >= 0; --level) {
    const PadLoop& loop = nest.loops[level];
    const std::span<const int64_t> model(inner, end);
    int64_t* row = inner = end - loop.size * std::ssize(model);
    loop.for_each_stretch(0, loop.size, [&](int64_t /*position*/, int64_t count, Stretch stretch) {
      const int64_t step = stretch.step * loop.from_stride;
      int64_t start = stretch.from * loop.from_stride;
      if (model.size() == 1) {
        for (start += model[0]; count > 0; --count, start += step) *row++ = start;
      }
      for (; count > 0; --count, start += step) {
        for (const int64_t offset : model) *row++ = start + offset;
      }
    });
  }
  return {inner, end};
}

}  // namespace

bool is_small(const PadNest& nest) {
  const PadLoop& last = nest.loops.back();
  return last.source.mode != PadMode::constant && nest.block_count * nest.block_bytes <= most_bytes &&
         nest.block_count <= most_rows * last.size;
}

void write_small(const PadNest& nest, std::byte* to, const std::byte* from) {
  RowOffsets offsets;
  const std::span<const int64_t> rows = list_rows(nest, offsets);
  const PadLoop& loop = nest.loops.back();
  const int64_t row_bytes = loop.size * nest.block_bytes;
  loop.for_each_stretch(0, loop.size, [&](int64_t position, int64_t count, Stretch stretch) {
    const int64_t step = stretch.step * loop.from_stride;
    const int64_t bytes = nest.block_bytes * (step == nest.block_bytes ? std::exchange(count, 1) : 1);
    std::byte* const first = to + position * nest.block_bytes;
    const std::byte* const source = from + stretch.from * loop.from_stride;
    const auto copy_all = [=](const auto& copy) {
      for (int64_t i = 0; i < count; ++i) {
        std::byte* block = first + i * bytes;
#pragma GCC unroll 4
        for (const int64_t row : rows) copy(std::exchange(block, block + row_bytes), source + i * step + row);
      }
    };
    if (bytes > longest_short_copy) return copy_all([=](void* a, const void* b) { std::memcpy(a, b, bytes); });
    with_move_size(bytes, [&]<int64_t Size>() {
      copy_all([=](std::byte* a, const std::byte* b) { copy_short<Size>(a, b, bytes); });
    });
  });
}

}  // namespace brim::detail::cpu
