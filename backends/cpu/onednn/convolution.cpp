#include "brim/backends/cpu/onednn/convolution.h"

#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/backends/cpu/onednn/call.h"
#include "brim/backends/cpu/onednn/library.h"
#include "brim/ops/staging.h"

namespace brim::detail::onednn {
namespace {

using Problem = ConvolutionProblem;

/// oneDNN's kernels compute byte offsets within a window in 32 bits.
bool suits_library(const Window& window, const Array& image, const Array& output) {
  const int64_t limit = (int64_t{1} << 26) / std::max(image.sizes[1], output.sizes[1]);
  return std::all_of(window.begin(), window.end(), [&](const WindowAxis& axis) {
    return std::max({axis.stride, axis.dilation, axis.before, axis.after}) <= limit / axis.kernel;
  });
}

Layout activation_layout(const Ints& sizes, DType working) {
  return dense_layout(sizes, channels_last_order(static_cast<int>(sizes.size())), working);
}

Call make_call(const Problem& problem, const Ints& image_sizes, Ints weight_sizes, const Ints& output_sizes,
               bool has_bias, DType working, const std::optional<Layout>& weight_layout) {
  if (problem.groups > 1) {
    weight_sizes[0] /= problem.groups;
    weight_sizes.insert_at(0, problem.groups);
  }
  const Layout image = activation_layout(image_sizes, working);
  const Layout output = activation_layout(output_sizes, working);
  const Layout weight =
      weight_layout.value_or(dense_layout(weight_sizes, axis_range(0, static_cast<int>(weight_sizes.size())), working));
  const Layout packed(to_dims(weight_sizes), to_data_type(working), dnnl::memory::format_tag::any);
  const Layout bias = has_bias ? dense_layout({output_sizes[1]}, {0}, float32) : Layout();

  dnnl::memory::dims strides, gaps, before, after;
  for (const WindowAxis& axis : problem.window) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.before);
    after.push_back(axis.after);
  }
  const auto direct = dnnl::algorithm::convolution_direct;
  const auto forward = describe<dnnl::convolution_forward>(dnnl::prop_kind::forward_training, direct, image, packed,
                                                           bias, output, strides, gaps, before, after)();
  if (problem.unknown == Problem::image) {
    return {
        describe<dnnl::convolution_backward_data>(direct, image, packed, output, strides, gaps, before, after)(forward),
        {{DNNL_ARG_DIFF_DST, output}, {DNNL_ARG_WEIGHTS, weight}, {DNNL_ARG_DIFF_SRC, image}}};
  }
  if (problem.unknown == Problem::weight) {
    return {describe<dnnl::convolution_backward_weights>(direct, image, packed, output, strides, gaps, before,
                                                         after)(forward),
            {{DNNL_ARG_SRC, image}, {DNNL_ARG_DIFF_DST, output}, {DNNL_ARG_DIFF_WEIGHTS, weight}}};
  }
  std::vector<Argument> arguments{{DNNL_ARG_SRC, image}, {DNNL_ARG_WEIGHTS, weight}};
  if (has_bias) arguments.push_back({DNNL_ARG_BIAS, bias});
  arguments.push_back({DNNL_ARG_DST, output});
  return {forward, arguments};
}

/// True if each window is one pixel of the image, and some pixels are skipped.
bool subsamples(const Window& window, const Array& image, const Array& output) {
  for (size_t i = 0; i < window.size(); ++i) {
    const bool is_inside = window[i].before == 0 && (output.sizes[2 + i] - 1) * window[i].stride < image.sizes[2 + i];
    if (window[i].kernel > 1 || !is_inside) return false;
  }
  return std::ranges::any_of(window, [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// oneDNN 2.6 overruns its scratchpad in such a convolution if the channels do not fill its vectors. So it is given the
/// pixels that count, with a stride of 1.
Kernel prepare_on_subsample(std::string_view op, const Problem& problem, Arrays inputs, const Array& result) {
  const bool gives_image = problem.unknown == Problem::image;
  const auto [image, weight, output] = problem.parts(inputs, result);
  Array pixels = *image;
  for (int axis = 2; axis < pixels.rank(); ++axis) {
    pixels.sizes[axis] = output->sizes[axis];
    pixels.strides[axis] *= problem.window[axis - 2].stride;
  }
  const auto with_pixels = [gives_image](Arrays given, const Array& part) {
    Arrays::List list(given.begin(), given.end());
    if (!gives_image) list[0] = &part;
    return list;
  };
  Kernel kernel = prepare_convolution(op, {problem.unknown, Window(problem.window.size()), problem.groups},
                                      with_pixels(inputs, pixels), gives_image ? pixels : result);
  return [=, kernel = std::move(kernel)](Arrays in, Arrays out) {
    Array part = pixels;
    part.data = (gives_image ? out : in)[0].data;
    if (gives_image) fill_array(out[0], 0);
    kernel(with_pixels(in, part), Arrays::List{gives_image ? &part : &out[0]});
  };
}

/// With few channels to sum over, oneDNN may take reference loops for an image's gradient, a hundred times as slow.
bool is_better_reversed(const Problem& problem, const Array& weight) {
  return problem.unknown == Problem::image && problem.groups == 1 && weight.sizes[0] < 8 &&
         std::ranges::all_of(
             problem.window,
             [](const WindowAxis& axis) {
               return axis.stride == 1 && std::max(axis.before, axis.after) <= (axis.kernel - 1) * axis.dilation;
             });
}

/// As a convolution with the flipped kernel.
Kernel prepare_reversed(std::string_view op, const Problem& problem, Arrays inputs, const Array& result) {
  const auto flipped = [](Array weight) {
    std::swap(weight.sizes[0], weight.sizes[1]);
    std::swap(weight.strides[0], weight.strides[1]);
    for (int axis = 2; axis < weight.rank(); ++axis) {
      if (weight.data != nullptr)
        weight.data += (weight.sizes[axis] - 1) * weight.strides[axis] * item_size(weight.dtype);
      weight.strides[axis] *= -1;
    }
    return weight;
  };
  const Array layout = flipped(inputs[1]);
  return [=, kernel = prepare_convolution(op, {Problem::output, cpu::reversed(problem.window), 1},
                                          Arrays::List{&inputs[0], &layout}, result)](Arrays in, Arrays out) {
    const Array weight = flipped(in[1]);
    kernel(Arrays::List{&in[0], &weight}, out);
  };
}

/// oneDNN multiplies bfloat16 in pairs, and fills an odd count up with a neighbour times zero, which spreads a NaN.
DType dtype_for(const Problem& problem, Arrays inputs, const Array& result) {
  const auto [image, weight, output] = problem.parts(inputs, result);
  const bool is_depthwise = problem.groups > 1 && weight->sizes[0] == problem.groups && weight->sizes[1] == 1;
  const int64_t paired = problem.unknown == Problem::weight  ? output->sizes.back()
                         : problem.unknown == Problem::image ? weight->sizes[0] / problem.groups
                                                             : weight->sizes[1];
  return paired % 2 == 0 || is_depthwise ? working_dtype(result.dtype) : float32;
}

/// Without a layout, the weight is in row-major order.
CachedCall find_call(std::string_view op, const Problem& problem, Arrays inputs, const Array& result,
                     const std::optional<Layout>& weight_layout = {}) {
  const auto [image, weight, output] = problem.parts(inputs, result);
  const bool has_bias = inputs.size() == 3;
  const DType working = dtype_for(problem, inputs, result);
  CacheKey key;
  // The operator does not tell what is unknown, since an image's gradient may be taken as a convolution.
  key.add({problem.unknown, problem.groups, has_bias, static_cast<int64_t>(working)});
  for (const Array* part : {image, weight, output}) key.add(part->sizes);
  for (const WindowAxis& axis : problem.window) key.add({axis.stride, axis.dilation, axis.before, axis.after});
  key.add(weight_layout ? thread_count() : 0);  // which decided that layout
  return {op, key,
          std::bind_front(make_call, problem, image->sizes, weight->sizes, output->sizes, has_bias, working,
                          weight_layout)};
}

Kernel staging_kernel(CachedCall call, DType working, bool gives_weight, bool is_packed) {
  return [call = std::move(call), working, gives_weight, is_packed](Arrays inputs, Arrays outputs) {
    const Ints channels_last = channels_last_order(outputs[0].rank());
    const Ints row_major = axis_range(0, inputs[1].rank());
    const StagedInput first(inputs[0], working, channels_last);
    const StagedInput second(inputs[1], is_packed ? uint8 : working, gives_weight ? channels_last : row_major);
    const StagedOutput staged(outputs[0], working, gives_weight ? row_major : channels_last);
    if (inputs.size() == 3) {
      const StagedInput bias(inputs[2], float32, {0});
      call.run(std::array{first->data, second->data, bias->data, staged->data});
    } else {
      call.run(std::array{first->data, second->data, staged->data});
    }
    staged.commit();
  };
}

}  // namespace

Kernel prepare_convolution(std::string_view op, const Problem& problem, Arrays inputs, const Array& result) {
  const auto [image, weight, output] = problem.parts(inputs, result);
  if (!suits_library(problem.window, *image, *output)) return {};
  if (subsamples(problem.window, *image, *output)) return prepare_on_subsample(op, problem, inputs, result);
  if (is_better_reversed(problem, *weight)) return prepare_reversed(op, problem, inputs, result);
  return staging_kernel(find_call(op, problem, inputs, result), dtype_for(problem, inputs, result),
                        problem.unknown == Problem::weight, false);
}

std::optional<PackedConvolution> prepare_packed_convolution(std::string_view op, const Problem& problem, Arrays inputs,
                                                            const Array& result) {
  const auto [image, weight, output] = problem.parts(inputs, result);
  if (cpu::needs_plain_loops(inputs, result) || !suits_library(problem.window, *image, *output) ||
      subsamples(problem.window, *image, *output) || is_better_reversed(problem, *weight))
    return {};
  const CachedCall plain = find_call(op, problem, inputs, result);
  const Layout& layout = plain.wanted(1);
  const DType working = dtype_for(problem, inputs, result);
  const auto pack = [plain, working](Arrays in, Arrays out) {
    const StagedInput given(in[0], working, axis_range(0, in[0].rank()));
    plain.pack(1, given->data, out[0].data);
  };
  return PackedConvolution{to_string(layout), static_cast<int64_t>(layout.get_size()), pack,
                           staging_kernel(find_call(op, problem, inputs, result, layout), working, false, true)};
}

}  // namespace brim::detail::onednn
