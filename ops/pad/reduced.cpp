#include "brim/ops/pad/reduced.h"

#include <deque>

#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/pad/operator.h"

namespace brim::detail {
namespace {

/// A band stays in the second-level cache while the copy and one reduction after another read it.
constexpr int64_t band_elements = 65536;
/// With fewer, the engine shares the work among threads better.
constexpr int64_t min_bands = 16;

/// An axis of size 1 stays as it is, because it broadcasts.
Array part_of(Array array, int64_t axis, int64_t start, int64_t count) {
  if (array.sizes[axis] == 1) return array;
  array.data += start * array.strides[axis] * item_size(array.dtype);
  array.sizes[axis] = std::min(count, array.sizes[axis] - start);
  return array;
}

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
  static constexpr bool runs_on_any_device = true;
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

  void reduce(const Array& from, const Array& to) const {
    Program program;
    program.reduce(static_cast<Opcode>(opcode), program.load(0, from.dtype).cast(to.dtype));
    run_program(program, Arrays::List{&from}, Arrays::List{&to});
  }

  void spread(const Array& summary, int64_t count, const Array& to) const {
    Program program;
    const Term value = program.load(0, summary.dtype);
    const bool is_mean = static_cast<Opcode>(opcode) == Opcode::add;
    program.store((is_mean ? value / value.constant(static_cast<double>(count)) : value).cast(to.dtype));
    run_program(program, Arrays::List{&summary}, Arrays::List{&to});
  }

  /// Puts `x` in its place in `y`, for which a pad by zeros is the quickest way, and reduces it into each of `results`.
  void copy_and_reduce(const Array& x, const Array& y, const std::vector<Array>& results) const {
    const Ints order = memory_order(x);
    const int64_t outer =
        *std::find_if(order.begin(), order.end() - 1, [&](int64_t axis) { return x.sizes[axis] > 1; });
    const int64_t thickness = band_elements / (x.count() / x.sizes[outer]);
    const int64_t bands = thickness > 0 ? divide_up(x.sizes[outer], thickness) : 0;
    if (!x.device.is_cpu() || bands < min_bands) {
      Pad{.widths = widths}.run(Arrays::List{&x}, Arrays::List{&y});
      for (const Array& result : results) reduce(x, result);
      return;
    }

    // Along the axis that is cut, each band has a result of its own. The cuts follow from the layout alone.
    const auto across = std::ranges::find(results, 1, [&](const Array& result) { return result.sizes[outer]; });
    Summaries scratch;
    const Array partial = scratch.make(x, outer, across != results.end() ? bands : 0);
    const Array place = part_of(y, outer, widths[2 * outer], x.sizes[outer]);
    Pad zeros{.widths = widths};
    zeros.widths[2 * outer] = zeros.widths[2 * outer + 1] = 0;
    parallel_for(bands, band_elements, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin; band < end; ++band) {
        const auto band_of = [&](const Array& array) { return part_of(array, outer, band * thickness, thickness); };
        const Array from = band_of(x);
        const Array to = band_of(place);
        zeros.run(Arrays::List{&from}, Arrays::List{&to});
        for (auto result = results.begin(); result != results.end(); ++result) {
          reduce(from, result == across ? part_of(partial, outer, band, 1) : band_of(*result));
        }
      }
    });
    if (across != results.end()) reduce(partial, *across);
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
        if (widths[side] > 0) reduce(border(y, side), border(summaries[axis], side));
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
