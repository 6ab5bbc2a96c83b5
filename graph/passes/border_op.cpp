#include "brim/graph/passes/border_op.h"

#include <array>

namespace brim::detail {
namespace {

/// Part of the padded array.
struct Region {
  Array layout;
  int64_t offset = 0;  // in bytes

  Region along(int axis, int64_t first, int64_t length, int64_t step) const {
    Region part = *this;
    part.offset += first * layout.strides[axis] * item_size(layout.dtype);
    part.layout.sizes[axis] = length;
    part.layout.strides[axis] *= step;
    return part;
  }
  Array in(const Array& padded) const {
    Array array = layout;
    array.data = padded.data + offset;
    return array;
  }
};

using Strip = std::function<void(const Array& padded)>;

Strip copying(const Region& to, const Region& from) {
  Program program;
  program.store(program.load(0, to.layout.dtype));
  const Kernel kernel = prepare_program(program, Arrays::List{&from.layout}, Arrays::List{&to.layout});
  return [=](const Array& padded) {
    const std::array arrays{from.in(padded), to.in(padded)};
    kernel(Arrays::List{&arrays[0]}, Arrays::List{&arrays[1]});
  };
}

Strip adding(const Region& to, const Region& from) {
  Program program;
  const DType compute = compute_dtype(to.layout.dtype);
  const Term first = program.load(0, to.layout.dtype).cast(compute);
  program.store((first + program.load(1, to.layout.dtype).cast(compute)).cast(to.layout.dtype));
  const Kernel kernel = prepare_program(program, Arrays::List{&to.layout, &from.layout}, Arrays::List{&to.layout});
  return [=](const Array& padded) {
    const std::array arrays{to.in(padded), from.in(padded)};
    kernel(Arrays::List{&arrays[0], &arrays[1]}, Arrays::List{&arrays[0]});
  };
}

}  // namespace

Kernel Border::prepare(Arrays inputs, Arrays outputs) const {
  const bool adds = gather.is_adjoint;
  const Array& padded = adds ? inputs[0] : outputs[0];
  std::vector<Strip> strips;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    // The axes before this one are whole, so a later axis owns the corners.
    Region slab{padded};
    for (int later = axis + 1; later < padded.rank(); ++later) {
      slab = slab.along(later, interior[later].to, interior[later].length, 1);
    }
    const Run& inner = interior[axis];
    for (const Run& run : gather.maps[axis]) {
      if (run == inner) continue;
      // In an edge pad's gradient a whole run adds into one position, so each of its positions is a strip.
      const int64_t length = adds && run.from_step == 0 ? 1 : run.length;
      for (int64_t done = 0; done < run.length; done += length) {
        const Region outside = slab.along(axis, run.to + done, length, 1);
        const Region inside = slab.along(axis, inner.to + run.from, length, run.from_step);
        strips.push_back(adds ? adding(inside, outside) : copying(outside, inside));
      }
    }
    // An axis whose only run is the interior is padded with the constant.
    const int64_t end = inner.to + inner.length;
    for (const auto& [first, length] : {std::pair{int64_t{0}, inner.to}, {end, padded.sizes[axis] - end}}) {
      if (adds || length == 0 || gather.maps[axis].size() > 1) continue;
      strips.emplace_back([side = slab.along(axis, first, length, 1), fill = gather.fill](const Array& array) {
        fill_array(side.in(array), fill);
      });
    }
  }
  if (adds) std::ranges::reverse(strips);
  return [strips = std::move(strips), adds](Arrays in, Arrays out) {
    for (const Strip& strip : strips) strip(adds ? in[0] : out[0]);
  };
}

}  // namespace brim::detail
