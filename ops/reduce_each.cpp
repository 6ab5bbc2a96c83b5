#include "brim/ops/reduce_each.h"

#include "brim/framework/allocator.h"
#include "brim/framework/threads.h"
#include "brim/ops/define.h"

namespace brim::detail {
namespace {

/// A band stays in the second-level cache while one reduction after another reads it.
constexpr int64_t band_elements = 65536;
/// With fewer, the engine shares the work among threads better.
constexpr int64_t least_bands = 32;

Array part_of(Array array, int64_t axis, int64_t start, int64_t count) {
  array.data += start * array.strides[axis] * item_size(array.dtype);
  array.sizes[axis] = std::min(count, array.sizes[axis] - start);
  return array;
}

/// It exists only inside expansions, so it is not registered.
struct ReduceEach {
  static constexpr std::string_view name = "reduce_each";
  static constexpr Traits traits{};
  static constexpr bool runs_on_any_device = true;
  int64_t opcode = 0;
  Ints axes;

  Attributes attributes() { return {{"opcode", &opcode}, {"axes", &axes}}; }

  Outputs infer(Arrays inputs) const {
    Outputs outputs;
    for (const int64_t axis : axes) {
      Ints sizes = inputs[0].sizes;
      sizes[axis] = 1;
      outputs.push_back(dense_like(name, inputs[0], compute_dtype(inputs[0].dtype), sizes));
    }
    return outputs;
  }

  void reduce(const Array& from, const Array& to) const {
    Program program;
    program.reduce(static_cast<Opcode>(opcode), program.load(0, from.dtype).cast(to.dtype));
    run_program(program, Arrays::List{&from}, Arrays::List{&to});
  }

  void run(Arrays inputs, Arrays outputs) const {
    const Array& x = inputs[0];
    const Ints order = memory_order(x);
    const auto* outer = std::find_if(order.begin(), order.end() - 1, [&](int64_t axis) { return x.sizes[axis] > 1; });
    const int64_t thickness = band_elements / (x.count() / x.sizes[*outer]);
    const int64_t bands = thickness > 0 ? divide_up(x.sizes[*outer], thickness) : 0;
    if (!x.device.is_cpu() || axes.size() == 1 || bands < least_bands) {
      for (int i = 0; i < outputs.size(); ++i) reduce(x, outputs[i]);
      return;
    }

    // Along the axis that is cut, each band has a result of its own. The cuts follow from the layout alone.
    const auto across = static_cast<int>(std::find(axes.begin(), axes.end(), *outer) - axes.begin());
    Ints sizes = x.sizes;
    sizes[*outer] = across < outputs.size() ? bands : 0;
    Array partial = dense_array(name, outputs[0].dtype, x.device, sizes, order);
    const Storage storage(partial.bytes(), x.device);
    partial.data = storage.data();
    parallel_for(bands, band_elements, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin; band < end; ++band) {
        const auto band_of = [&](const Array& array) { return part_of(array, *outer, band * thickness, thickness); };
        // The last axis first: its reduction reads memory in order.
        for (int i = outputs.size() - 1; i >= 0; --i) {
          reduce(band_of(x), i == across ? part_of(partial, *outer, band, 1) : band_of(outputs[i]));
        }
      }
    });
    if (across < outputs.size()) reduce(partial, outputs[across]);
  }
};

}  // namespace

Tensors reduce_each(const Tensor& x, Opcode combine, const Ints& axes) {
  return call_all(ReduceEach{static_cast<int64_t>(combine), axes}, {&x, 1});
}

}  // namespace brim::detail
