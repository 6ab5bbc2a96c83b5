#pragma once

#include <span>

#include "brim/framework/array.h"
#include "brim/ops/engine/axis_map.h"
#include "brim/ops/pad/padded_axis.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {

/// One loop of a pad or of its gradient: an axis, or several that are not padded. Strides are in bytes.
struct PadLoop {
  PaddedAxis source;
  int64_t axis = 0;
  int64_t padded_size = 1;
  int64_t size = 1;  // in the result
  int64_t from_stride = 0;
  int64_t to_stride = 0;
  bool is_padded = false;

  /// Calls `visit(position, length, stretch)` for each stretch of the padded positions [begin, end).
  template <class Visit>
  void for_each_stretch(int64_t begin, int64_t end, const Visit& visit) const {
    while (begin < end) {
      const Stretch stretch = source.at(begin);
      const int64_t length = std::min(stretch.length, end - begin);
      visit(begin, length, stretch);
      begin += length;
    }
  }
};

/// A part of the result: a range on each loop. The loops from `whole_from` inwards are taken whole.
struct PadBox {
  Ints begins;
  Ints ends;
  int whole_from = 0;
};

enum class PadDirection : uint8_t { forward, backward };

/// The nested loops that write a dense result in memory order; level 0 is the outermost. The innermost copies blocks:
/// bytes that are adjacent in the source too. Padding H and W of float32 NHWC gives loops N, H, W over 4 * C bytes.
struct PadNest {
  PadNest(PadDirection way, const Array& from, const Array& to, const Ints& order, std::span<const PaddedAxis> axes);

  int depth() const { return static_cast<int>(loops.size()); }
  /// The bytes of the result that the loops from `level` inwards write.
  int64_t bytes_at(int level) const { return loops[level].size * loops[level].to_stride; }
  /// From the source to the result, in the order of the padded positions.
  AxisMap map_at(int level) const;
  /// The largest box that starts at block `begin` and ends by block `end`. Moves `begin` past it.
  PadBox take_box(int64_t& begin, int64_t end) const;

  PadDirection direction;
  SmallVector<PadLoop, 6> loops;
  int64_t block_bytes;
  int64_t block_count = 1;
};

/// Lets a kernel that needs a result that is dense in `order` write to one with any strides.
template <class DenseKernel>
Kernel with_dense_output(DenseKernel kernel, const Array& output, const Ints& order) {
  if (is_dense(output, order)) return kernel;
  return [kernel = std::move(kernel), order](Arrays inputs, Arrays outputs) {
    const StagedOutput staged(outputs[0], outputs[0].dtype, order);
    kernel(inputs, Arrays::List{&*staged});
    staged.commit();
  };
}

}  // namespace brim::detail::cpu
