#include "brim/ops/cpu/pad.h"

#include <cstring>

#include "brim/framework/dispatch.h"
#include "brim/framework/threads.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

struct Loop {
  PaddedAxis source;
  int64_t axis = -1;
  int64_t size = 1;    // in the output
  int64_t stride = 0;  // in the input
  bool is_padded = false;
};

/// The output as rows, in memory order. A position of a row is a block that is adjacent in the input too.
struct Rows {
  SmallVector<Loop, 6> outer;
  Loop row;
  int64_t block = 1;
};

Rows rows_of(const Array& input, const Array& output, std::span<const PaddedAxis> axes, const Ints& order) {
  Rows rows;
  auto& loops = rows.outer;
  for (const int64_t axis : order) {
    const PaddedAxis& source = axes[axis];
    const int64_t size = output.sizes[axis];
    const bool is_padded = source.first != 0 || source.before != 0 || source.size != size;
    const Loop loop{source, axis, size, input.strides[axis], is_padded};
    if (!is_padded && size == 1) continue;
    if (is_padded || loops.empty() || loops.back().is_padded || loops.back().stride != loop.stride * size) {
      loops.push_back(loop);
      continue;
    }
    loops.back().source.size = loops.back().size *= size;
    loops.back().stride = loop.stride;
  }
  if (loops.size() > 1 && !loops.back().is_padded && loops.back().stride == 1) {
    rows.block = loops.back().size;
    loops.pop_back();
  }
  if (!loops.empty()) {
    rows.row = loops.back();
    loops.pop_back();
  }
  return rows;
}

template <class Item>
void copy_blocks(Item* to, const Item* from, int64_t count, int64_t stride, int64_t block) {
  if (block == 1 && (stride != 1 || count < 4)) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  } else if (stride == block) {
    std::memcpy(to, from, count * block * sizeof(Item));
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * block, from + i * stride, block * sizeof(Item));
  }
}

/// Where a row comes from: an offset in the input, or the constant of the latest axis in whose border it lies.
struct RowSource {
  int64_t offset = 0;
  int64_t constant = -1;  // 2 * axis + side

  RowSource along(const Loop& loop, int64_t from) const {
    if (from >= 0) return {offset + from * loop.stride, constant};
    return {offset, std::max(constant, 2 * loop.axis + (from == Stretch::constant_after ? 1 : 0))};
  }
};

/// Writes the blocks [begin, end) of the output.
template <class Item>
void pad_range(const Rows& rows, const Item* input, Item* output, const Item* constants, int64_t begin, int64_t end) {
  const Loop row = rows.row;
  const int64_t block = rows.block;
  const int depth = static_cast<int>(rows.outer.size());
  Ints index(depth);
  int64_t rest = begin / row.size;
  for (int i = depth - 1; i >= 0; --i) {
    index[i] = rest % rows.outer[i].size;
    rest /= rows.outer[i].size;
  }
  // Entry i has seen the first i loops, so that a step redoes only the loops that it moved.
  SmallVector<RowSource, 7> sources(depth + 1);
  Item* to = output + begin * block;
  int moved = 0;
  for (int64_t position = begin % row.size, left = end - begin; left > 0; position = 0) {
    for (int i = moved; i < depth; ++i) {
      sources[i + 1] = sources[i].along(rows.outer[i], rows.outer[i].source.at(index[i]).from);
    }
    const RowSource start = sources[depth];
    const int64_t stop = std::min(row.size, position + left);
    left -= stop - position;
    while (position < stop) {
      const Stretch stretch = row.source.at(position);
      const RowSource source = start.along(row, stretch.from);
      const int64_t count = std::min(stretch.length, stop - position);
      if (source.constant >= 0) {
        std::fill_n(to, count * block, Item(constants[source.constant]));
      } else {
        copy_blocks(to, input + source.offset, count, stretch.step * row.stride, block);
      }
      position += count;
      to += count * block;
    }
    for (moved = depth; moved > 0;) {
      --moved;
      if (++index[moved] < rows.outer[moved].size) break;
      index[moved] = 0;
    }
  }
}

}  // namespace

void pad(const Array& input, const Array& output, std::span<const PaddedAxis> axes, std::span<const Scalar> constants) {
  if (output.count() == 0) return;
  const Ints order = memory_order(output);
  const StagedOutput dense(output, output.dtype, order);
  const Rows rows = rows_of(input, output, axes, order);
  with_item_size(item_size(input.dtype), [&]<class Item>() {
    SmallVector<Item, 12> items(constants.size());
    for (size_t i = 0; i < constants.size(); ++i) constants[i].store(input.dtype, &items[i]);
    parallel_for(output.count() / rows.block, rows.block, [&](int64_t begin, int64_t end) {
      pad_range(rows, input.as<const Item>(), dense->as<Item>(), items.data(), begin, end);
    });
  });
  dense.commit();
}

}  // namespace brim::detail::cpu
