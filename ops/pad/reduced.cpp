#include "brim/ops/pad/reduced.h"

#include <deque>

#include "brim/framework/runtime/allocator.h"
#include "brim/ops/pad/operator.h"

namespace brim::detail {
namespace {

/// Scratch memory for the results of reductions.
class Summaries {
 public:
  /// Like `model`, with `size` on `axis`.
  Array make(const Array& model, int64_t axis, int64_t size) {
    Ints sizes = model.sizes;
    sizes[axis] = size;
    Array array = dense_like("pad", model, compute_dtype(model.dtype), sizes);
    array.data = storages_.emplace_back(array.bytes(), array.device).data();
    return array;
  }

 private:
  std::deque<Storage> storages_;
};

/// It exists only inside expansions, so it is not registered.
struct PadByReduction {
  static constexpr std::string_view name = "pad_by_reduction";
  static constexpr Traits traits{};
  int64_t opcode = 0;
  Ints widths;

  Attributes attributes() { return {{"opcode", &opcode}, {"widths", &widths}}; }
  Outputs infer(Arrays inputs) const { return Pad{.widths = widths}.infer(inputs); }

  /// Without the borders of the axes from `first` on.
  Array inside(Array array, int first) const {
    for (int axis = first; axis < array.rank(); ++axis) {
      array = part_of(array, axis, widths[2 * axis], array.sizes[axis] - widths[2 * axis] - widths[2 * axis + 1]);
    }
    return array;
  }

  /// `side` is an index into the widths. A border spans those of earlier axes.
  Array border(const Array& array, int side) const {
    const int axis = side / 2;
    return part_of(inside(array, axis + 1), axis, side % 2 == 0 ? 0 : array.sizes[axis] - widths[side], widths[side]);
  }

  Opcode combine() const { return static_cast<Opcode>(opcode); }

  void spread(const Array& summary, int64_t count, const Array& to) const {
    Program program;
    const Term value = program.load(0, summary.dtype);
    const bool is_mean = combine() == Opcode::add;
    program.store((is_mean ? value / value.constant(static_cast<double>(count)) : value).cast(to.dtype));
    run_program(program, Arrays::List{&summary}, Arrays::List{&to});
  }

  /// Puts `x` in its place in `y`, for which a pad by zeros is the quickest way, and reduces it into each of `results`.
  void copy_and_reduce(const Array& x, const Array& y, const std::vector<Array>& results) const {
    if (kernels::pad_and_reduce.has(x.device) && kernels::pad_and_reduce[x.device](x, y, widths, combine(), results))
      return;
    Pad{.widths = widths}.run(Arrays::List{&x}, Arrays::List{&y});
    for (const Array& result : results) reduce_array(combine(), x, result);
  }

  void run(Arrays inputs, Arrays outputs) const {
    const Array& x = inputs[0];
    const Array& y = outputs[0];
    Summaries scratch;
    SmallVector<Array, 4> summaries(x.rank());
    std::vector<Array> of_input;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (y.sizes[axis] == x.sizes[axis]) continue;
      summaries[axis] = scratch.make(y, axis, 1);
      of_input.push_back(inside(summaries[axis], 0));
    }
    copy_and_reduce(x, y, of_input);

    for (int axis = 0; axis < x.rank(); ++axis) {
      if (y.sizes[axis] == x.sizes[axis]) continue;
      for (int side = 0; side < 2 * axis; ++side) {
        if (widths[side] > 0) reduce_array(combine(), border(y, side), border(summaries[axis], side));
      }
      for (const int side : {2 * axis, 2 * axis + 1}) {
        if (widths[side] > 0) spread(inside(summaries[axis], axis + 1), x.sizes[axis], border(y, side));
      }
    }
  }
};

}  // namespace

Tensor pad_by_reduction(const Tensor& x, Opcode combine, const Ints& widths) {
  return call(PadByReduction{static_cast<int64_t>(combine), widths}, {x});
}

}  // namespace brim::detail
