#include "brim/backends/cpu/convolution/operators.h"

#include "brim/backends/cpu/convolution/tiled.h"
#include "brim/backends/cpu/convolution/winograd_transforms.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cpu {
namespace {

/// Copies of a kernel's arguments, for a caller that changes them. The last is the output.
struct Arguments {
  Arguments(Arrays inputs, Arrays outputs) {
    for (const Array* input : inputs) arrays.push_back(*input);
    arrays.push_back(outputs[0]);
  }

  auto call(const auto& function) const {
    Arrays::List inputs;
    for (size_t i = 0; i + 1 < arrays.size(); ++i) inputs.push_back(&arrays[i]);
    return function(inputs, Arrays::List{&arrays.back()});
  }

  SmallVector<Array, 8> arrays;
};

/// Keeps one of `count` equal parts of an axis.
void keep_part(Array& array, int axis, int64_t count, int64_t index) {
  array.sizes[axis] /= count;
  if (index > 0) array.data += index * array.sizes[axis] * array.strides[axis] * item_size(array.dtype);
}

/// The kernels take a volume as (batch, channels, height, width, planes).
Arguments with_planes_last(Arrays inputs, Arrays outputs) {
  Arguments arguments(inputs, outputs);
  for (Array& array : arguments.arrays) {
    if (array.rank() < 5) continue;
    for (Ints* list : {&array.sizes, &array.strides}) std::rotate(list->begin() + 2, list->begin() + 3, list->end());
  }
  return arguments;
}

Kernel prepare_for_any_rank(Arrays inputs, Arrays outputs, const std::function<Kernel(Arrays, Arrays)>& prepare) {
  if (inputs[0].rank() == 4) return prepare(inputs, outputs);
  return [kernel = with_planes_last(inputs, outputs).call(prepare)](Arrays in, Arrays out) {
    with_planes_last(in, out).call(kernel);
  };
}

/// Of one group and one sample.
Arguments group_arguments(const TiledConvolution& op, Arrays inputs, Arrays outputs, int64_t task) {
  Arguments arguments(inputs, outputs);
  const int64_t group = task % op.groups;
  const int images_from = inputs.size() - (op.has_addend ? 1 : 0);
  for (int i = 0; i <= inputs.size(); ++i) {
    Array& array = arguments.arrays[i];
    if (i == 0 || i >= images_from) {
      keep_part(array, 0, array.sizes[0], task / op.groups);
      keep_part(array, 1, op.groups, group);
    } else if (i < op.weights_end()) {
      keep_part(array, 0, op.groups, group);
    } else if (group > 0) {
      array.data += group * op.channels / op.groups * item_size(float32);  // the rows of the operands keep their pitch
    }
  }
  return arguments;
}

Kernel prepare_groups(const TiledConvolution& op, Arrays inputs, Arrays outputs) {
  const auto one = std::make_shared<TiledConvolution>(op);
  one->channels /= std::exchange(one->groups, 1);
  const Kernel kernel =
      group_arguments(op, inputs, outputs, 0).call([&](Arrays in, Arrays out) { return one->prepare(in, out); });
  return [&op, one, kernel](Arrays in, Arrays out) {
    const int64_t tasks = in[0].sizes[0] * op.groups;
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) group_arguments(op, in, out, task).call(kernel);
    };
    // The threads share each of a few large groups.
    if (tasks < 4 * get_num_threads() && tasks % get_num_threads() != 0) return run(0, tasks);
    parallel_for(tasks, 8 * out[0].count() / tasks, run);
  };
}

/// Bytes as elements of four channels each.
Array quad_layout(const Array& bytes) {
  Ints sizes = bytes.sizes;
  sizes[1] = divide_up(sizes[1], 4);
  return dense_array("convolution", float32, {}, sizes, channels_last_order(4));
}

/// Zeros fill the last element of a pixel.
void copy_as_quads(const Array& from, const Array& quads) {
  if (from.sizes[1] == 3 && is_dense(from, axis_range(0, 4))) {
    const int64_t plane = from.sizes[2] * from.sizes[3];
    for (int64_t sample = 0; sample < from.sizes[0]; ++sample) {
      const uint8_t* __restrict red = from.as<uint8_t>() + 3 * sample * plane;
      uint32_t* __restrict to = quads.as<uint32_t>() + sample * plane;
      for (int64_t i = 0; i < plane; ++i) to[i] = red[i] | red[plane + i] << 8U | red[2 * plane + i] << 16U;
    }
    return;
  }
  Array bytes{from.dtype, {}, from.sizes, quads.strides, quads.data};
  for (const int axis : {0, 2, 3}) bytes.strides[axis] *= 4;
  bytes.strides[1] = 1;
  if (from.sizes[1] % 4 != 0) std::fill_n(quads.data, quads.bytes(), std::byte{});
  copy_array(from, bytes);
}

/// Has `kernel` see its first input so, in a copy if it lies otherwise.
Kernel on_quads(Kernel kernel) {
  return [kernel = std::move(kernel)](Arrays inputs, Arrays outputs) {
    Arguments arguments(inputs, outputs);
    Array& quads = arguments.arrays[0] = quad_layout(inputs[0]);
    const bool is_usable = inputs[0].sizes[1] % 4 == 0 && is_dense(inputs[0], channels_last_order(4)) &&
                           reinterpret_cast<uintptr_t>(inputs[0].data) % sizeof(float) == 0;
    const Storage copy(is_usable ? 0 : quads.bytes(), Device());
    quads.data = is_usable ? inputs[0].data : copy.data();
    if (!is_usable) copy_as_quads(inputs[0], quads);
    arguments.call(kernel);
  };
}

}  // namespace

Outputs PackWeight::infer(Arrays inputs) const {
  const Ints sizes = is_integer ? quad_layout(inputs[0]).sizes : inputs[0].sizes;
  const int64_t taps = tile_side > 0 ? points_for(static_cast<int>(tile_side)) : sizes[2] * sizes[3];
  const int64_t depth = taps * layers * words_for(sizes[1] / layers, is_paired);
  const int64_t notes =
      1 + (is_balanced ? ColumnNotes::rows(depth) : 0);  // what the packing found out about the weight
  return {dense_array(name, float32, {}, {groups * panel_kernels().pitch(sizes[0] / groups) * (depth + notes)})};
}

Kernel PackWeight::prepare(Arrays /*inputs*/, Arrays /*outputs*/) const {
  if (is_integer) return on_quads(direct_packing(*this));
  const Kernel pack = tile_side > 0 ? winograd_packing(static_cast<int>(tile_side), layers) : direct_packing(*this);
  return [pack, this](Arrays inputs, Arrays outputs) {
    for (int64_t group = 0; group < groups; ++group) {
      Arguments arguments(inputs, outputs);
      for (Array& array : arguments.arrays) keep_part(array, 0, groups, group);
      arguments.call(pack);
    }
  };
}

Attributes TiledConvolution::attributes() {
  return {{"algorithm", Choice(&algorithm, algorithm_names)},
          {"integer", &is_integer},
          {"balanced", &is_balanced},
          {"adds", &has_addend},
          {"relu", &has_relu},
          {"activation", &activation_name}};
}

Outputs TiledConvolution::infer(Arrays inputs) const {
  const int rank = inputs[0].rank();
  Ints sizes{inputs[0].sizes[0], channels};
  for (int axis = 0; axis < rank - 2; ++axis) sizes.push_back(axes[tiled_axis(axis, rank)].size());
  const DType dtype = activation ? activation->result : is_integer ? float32 : inputs[0].dtype;
  return {dense_array(name, dtype, {}, sizes, channels_last_order(rank))};
}

Kernel TiledConvolution::prepare(Arrays inputs, Arrays outputs) const {
  for (const Array* array : {&outputs[0], has_addend ? &inputs[inputs.size() - 1] : &outputs[0]}) {
    check<Error>(channels == 1 || array->strides[1] == 1, "{}: the channels must be adjacent", name);
  }
  if (is_integer) return on_quads(direct_convolution(*this, quad_layout(inputs[0]), outputs[0]));
  if (groups > 1) return prepare_groups(*this, inputs, outputs);
  return prepare_for_any_rank(inputs, outputs,
                              [this](Arrays in, Arrays out) { return tiled_convolution(*this, in, out[0]); });
}

Outputs PhasedConvolution::infer(Arrays inputs) const {
  return {dense_array(name, inputs[0].dtype, {}, sizes, channels_last_order(inputs[0].rank()))};
}

Kernel PhasedConvolution::prepare(Arrays inputs, Arrays outputs) const {
  const auto for_each_phase = [this](Arrays in, Arrays out, const auto& use) {
    const auto* weights = &*in.begin() + 1;
    for (size_t i = 0; i < phases.size(); ++i) {
      const auto& [first, convolution] = phases[i];
      Array part = out[0];
      for (size_t axis = 0; axis < first.size(); ++axis) {
        if (part.data != nullptr) part.data += first[axis] * part.strides[2 + axis] * item_size(part.dtype);
        part.sizes[2 + axis] = divide_up(part.sizes[2 + axis] - first[axis], strides[axis]);
        part.strides[2 + axis] *= strides[axis];
      }
      Arrays::List own{&in[0]};
      while (convolution && std::ssize(own) < convolution->weights_end()) own.push_back(*weights++);
      use(i, own, Arrays::List{&part});
    }
  };
  std::vector<Kernel> kernels;
  for_each_phase(inputs, outputs, [&](size_t i, Arrays in, Arrays out) {
    const auto& convolution = phases[i].convolution;
    kernels.push_back(convolution ? convolution->prepare(in, out)
                                  : [](Arrays, Arrays part) { fill_array(part[0], 0); });
  });
  return [=](Arrays all_in, Arrays all_out) {
    for_each_phase(all_in, all_out, [&](size_t i, Arrays in, Arrays out) { kernels[i](in, out); });
  };
}

Attributes TiledWeightGradient::attributes() {
  return {{"algorithm", Choice(&algorithm, algorithm_names)}, {"group_channels", &group_channels}};
}

Outputs TiledWeightGradient::infer(Arrays inputs) const {
  const int64_t channels = layers_of(axes) * (algorithm == Algorithm::depthwise ? group_channels : inputs[0].sizes[1]);
  return {dense_array(name, float32, {}, {inputs[1].sizes[1], channels, axes[0].window.kernel, axes[1].window.kernel})};
}

Kernel TiledWeightGradient::prepare(Arrays inputs, Arrays outputs) const {
  return prepare_for_any_rank(inputs, outputs,
                              [this](Arrays in, Arrays /*out*/) { return tiled_weight_gradient(*this, in[0], in[1]); });
}

}  // namespace brim::detail::cpu
