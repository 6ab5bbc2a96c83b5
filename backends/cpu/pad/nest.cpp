#include "brim/backends/cpu/pad/nest.h"

namespace brim::detail::cpu {
namespace {

/// Threads share out blocks, so anything larger stays a loop.
constexpr int64_t largest_block_bytes = 4096;

}  // namespace

PadNest::PadNest(PadDirection way, const Array& from, const Array& to, const Ints& order,
                 std::span<const PaddedAxis> axes)
    : direction(way), block_bytes(item_size(from.dtype)) {
  for (const int64_t axis : order) {
    const PaddedAxis& source = axes[axis];
    const int64_t size = to.sizes[axis];
    const int64_t stride = from.strides[axis] * block_bytes;
    const bool is_padded = source.first != 0 || source.before != 0 || from.sizes[axis] != size;
    if (!is_padded && size == 1) continue;
    if (is_padded || loops.empty() || loops.back().is_padded || loops.back().from_stride != stride * size) {
      loops.push_back(
          {source, axis, way == PadDirection::forward ? size : from.sizes[axis], size, stride, 0, is_padded});
      continue;
    }
    PadLoop& merged = loops.back();
    merged.source.size = merged.padded_size = merged.size *= size;
    merged.from_stride = stride;
  }
  if (loops.empty()) loops.push_back({});
  if (const PadLoop& last = loops.back(); depth() > 1 && !last.is_padded && last.from_stride == block_bytes &&
                                          last.size * block_bytes <= largest_block_bytes) {
    block_bytes *= last.size;
    loops.pop_back();
  }
  for (int level = depth() - 1; level >= 0; --level) {
    loops[level].to_stride = block_count * block_bytes;
    block_count *= loops[level].size;
  }
}

AxisMap PadNest::map_at(int level) const {
  AxisMap map;
  loops[level].for_each_stretch(0, loops[level].padded_size, [&](int64_t position, int64_t length, Stretch stretch) {
    if (stretch.from < 0) return;
    map.push_back(direction == PadDirection::forward
                      ? Run{.to = position, .from = stretch.from, .length = length, .from_step = stretch.step}
                      : Run{.to = stretch.from, .from = position, .length = length, .to_step = stretch.step});
  });
  return map;
}

PadBox PadNest::take_box(int64_t& begin, int64_t end) const {
  PadBox box;
  int64_t rest = begin * block_bytes;
  int64_t room = (end - begin) * block_bytes;
  for (const PadLoop& loop : loops) {
    if (room == 0) {
      box.begins.push_back(0);
      box.ends.push_back(loop.size);
      continue;
    }
    const int64_t first = rest / loop.to_stride;
    rest %= loop.to_stride;
    const int64_t count = rest == 0 ? std::min(room / loop.to_stride, loop.size - first) : 0;
    box.begins.push_back(first);
    box.ends.push_back(first + std::max<int64_t>(count, 1));
    ++box.whole_from;
    begin += count * loop.to_stride / block_bytes;
    if (count > 0) room = 0;
  }
  return box;
}

}  // namespace brim::detail::cpu
