#include "brim/backends/cpu/pad/small.h"

#include <array>

#include "brim/backends/cpu/pad/tile.h"
#include "brim/backends/cpu/util/short_copy.h"

namespace brim::detail::cpu {
namespace {

constexpr int64_t max_rows = 512;
constexpr int64_t max_bytes = 32768;

using RowOffsets = std::array<int64_t, max_rows>;

/// Lists the source's offset for each position of the loops [first, last).
std::span<const int64_t> list_rows(const PadNest& nest, int first, int last, RowOffsets& offsets) {
  // Built backwards in place: each outer loop repeats the list so far, and overwrites it only with the last copy.
  int64_t* const end = offsets.data() + offsets.size();
  int64_t* inner = end - 1;
  *inner = 0;
  for (int level = last - 1; level >= first; --level) {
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

/// False unless each row takes one shuffle.
bool write_by_shuffles(const PadNest& nest, std::byte* to, const std::byte* from) {
  const PadLoop& loop = nest.loops.back();
  WordRows rows{loop.source.first + loop.source.size, loop.size};
  const RowShuffler shuffler = row_shuffler();
  if (nest.block_bytes != 4 || loop.from_stride != 4 ||
      std::max(rows.source_words, rows.result_words) > shuffler.max_words)
    return false;
  loop.for_each_stretch(0, loop.size, [&](int64_t position, int64_t count, Stretch stretch) {
    for (; count > 0; --count, stretch.from += stretch.step)
      rows.picks[position++] = static_cast<int32_t>(stretch.from);
  });
  const int planes = std::max(0, nest.depth() - 2);
  RowOffsets outer;
  RowOffsets inner;
  shuffler.run(rows, to, from, list_rows(nest, 0, planes, outer), list_rows(nest, planes, nest.depth() - 1, inner));
  return true;
}

}  // namespace

bool is_small(const PadNest& nest) {
  const PadLoop& last = nest.loops.back();
  return last.source.mode != PadMode::constant && nest.block_count * nest.block_bytes <= max_bytes &&
         nest.block_count <= max_rows * last.size;
}

void write_small(const PadNest& nest, std::byte* to, const std::byte* from) {
  if (write_by_shuffles(nest, to, from)) return;
  RowOffsets offsets;
  const std::span<const int64_t> rows = list_rows(nest, 0, nest.depth() - 1, offsets);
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
