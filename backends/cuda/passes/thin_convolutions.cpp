// The tensor cores take channels by the dozen, and an image has three. So where a convolution has few channels on one
// side, each column of its kernel counts as more channels on that side, and the kernel is left with one column:
//
//   few inputs     y = conv(spread(x), w)     spread: each pixel gets the channels of all its row's taps
//   few outputs    y = gather(conv(x, w))     gather: each pixel sums one tap's channels from each of its neighbours
//
// The two gradients are the same steps, transposed.

#include <map>

#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/passes/passes.h"
#include "brim/framework/util/check.h"
#include "brim/ops/arrange.h"
#include "brim/ops/pad.h"
#include "brim/ops/shape.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

using Problem = ConvolutionProblem;

constexpr int64_t max_thin_channels = 4;
constexpr int64_t max_widened_channels = 64;
/// cuDNN copies an image whose pixels are not whole vectors.
constexpr int64_t channel_multiple = 8;
/// On a smaller image, the further launches cost more than they save.
constexpr int64_t min_pixels = 4096;

/// The output is dense and channels-last. The nest goes through its rows in the input.
constexpr std::string_view taps_source = R"(
struct Arguments {
  const T* in;
  T* out;
  int64 count, length, column_step, channel_step, stride, offset, step;
  Divisor columns;
  Nest<rank, 1> rows;
};

KERNEL(a) {
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    Index row = i / (out_channels / width);
    const Index start = peel(row, a.columns) * Index(a.stride) + Index(a.offset);
    const T* from = a.in + advance<0, rank>(a.rows, row).of[0];
    const auto read = [&](int tap, int channel) {
      const Index column = start + tap * Index(a.step);
      const bool exists = tap < taps && column >= 0 && column < Index(a.length);
      return exists ? from[column * Index(a.column_step) + channel * Index(a.channel_step)] : T{};
    };
    const unsigned first = i % (out_channels / width) * width;
    Pack<T, width> result;
    if (spreads) {
      UNROLLED for (int j = 0; j < width; ++j) result.at[j] = read((first + j) / channels, (first + j) % channels);
    } else {
      float sum = 0;
      UNROLLED for (int tap = 0; tap < taps; ++tap) sum += convert<float>(read(tap, tap * channels + first));
      result.at[0] = convert<T>(sum);
    }
    store(result, a.out + i * width);
  }
}
)";

/// Tap t of the output's column x is the input's column `x * stride + offset + t * step`.
struct ColumnTaps {
  static constexpr std::string_view name = "column_taps";
  static constexpr Traits traits{.has_gradient = false};

  bool spreads;
  int64_t channels, taps, columns, stride, offset, step;

  Attributes attributes() {
    return {{"spreads", &spreads}, {"channels", &channels}, {"taps", &taps}, {"columns", &columns},
            {"stride", &stride},   {"offset", &offset},     {"step", &step}};
  }
  auto operator<=>(const ColumnTaps&) const = default;

  int64_t widened_channels() const { return divide_up(channels * taps, channel_multiple) * channel_multiple; }

  Outputs infer(Arrays inputs) const {
    Ints sizes = inputs[0].sizes;
    sizes[1] = spreads ? widened_channels() : channels;
    sizes.back() = columns;
    return {dense_array(name, inputs[0].dtype, device(), sizes, channels_last_order(inputs[0].rank()))};
  }

  void run(Arrays inputs, Arrays outputs) const {
    const Array& x = inputs[0];
    const Array& y = outputs[0];
    LoopNest rows{x.sizes, {x.strides}};
    rows.sizes[1] = rows.sizes.back() = 1;
    rows = coalesce(rows, axis_range(0, x.rank()), 1);
    const int64_t width = spreads ? vector_bytes / item_size(x.dtype) : 1;
    Words argument;
    argument.add(x.data, y.data, y.count() / width, x.sizes.back(), x.strides.back(), x.strides[1], stride, offset,
                 step);
    argument.add_divisor(columns);
    argument.add(rows);
    const int64_t reach = std::max({reach_of(x), y.count(), columns * stride + std::abs(offset) + 64 * std::abs(step)});
    launch(text("{}using T = {};\nconstexpr bool spreads = {};\n"
                "constexpr int rank = {}, channels = {}, taps = {}, out_channels = {}, width = {};{}",
                index_type(reach), x.dtype, spreads, rows.sizes.size(), channels, taps, y.sizes[1], width, taps_source),
           y.count() / width, argument);
  }
};

class Widening {
 public:
  Tensor operator()(Rewriter& graph, const Node& node) {
    const std::optional<Problem> problem =
        is_on_gpu(graph, node) ? graph.capabilities(&node).convolution : std::nullopt;
    if (!problem || problem->groups != 1) return {};
    const auto [image, weight, output] = problem->parts(graph.layouts(node.inputs), graph.layout(node.outputs[0]));
    const WindowAxis last = problem->window.back();
    // The weight's axis for the thin side.
    const int axis = weight->sizes[1] <= weight->sizes[0] ? 1 : 0;
    const int64_t channels = weight->sizes[axis];
    const bool gathers = problem->unknown == (axis == 1 ? Problem::image : Problem::output);
    if (channels > max_thin_channels || weight->sizes[1 - axis] <= max_thin_channels || last.kernel < 3 ||
        channels * last.kernel > max_widened_channels || output->count() < min_pixels * output->sizes[1] ||
        image->count() == 0 || output->dtype == float64 || (last.stride > 1 && (gathers || axis == 0))) {
      return {};
    }
    // From the image's columns to the output's, or back.
    const bool goes_forward = gathers == (axis == 0);
    const ColumnTaps taps{!gathers,
                          channels,
                          last.kernel,
                          (goes_forward ? output : image)->sizes.back(),
                          last.stride,
                          goes_forward ? -last.before : last.before,
                          goes_forward ? last.dilation : -last.dilation};

    Tensors inputs{graph.tensor(node.inputs[0]), graph.tensor(node.inputs[1])};
    if (problem->unknown != Problem::weight) inputs[1] = with_one_column(inputs[1], axis, taps);
    if (!gathers) {
      const int thin = problem->unknown == Problem::weight && axis == 0 ? 1 : 0;
      Tensor& spread = spreads_[{node.inputs[thin], taps}];
      if (!spread.defined()) spread = call(taps, {inputs[thin]});
      inputs[thin] = spread;
    }
    Tensor result = invoke(*without_columns(*node.op, *problem, *image), inputs)[0];
    if (problem->unknown == Problem::weight) return with_all_columns(result, axis, weight->sizes);
    if (gathers) result = call(taps, {result});
    return node.inputs.size() == 3 ? with_bias(result, graph.tensor(node.inputs[2])) : result;
  }

 private:
  static Tensor with_one_column(const Tensor& weight, int axis, const ColumnTaps& taps) {
    Ints sizes = weight.sizes();
    sizes[axis] *= std::exchange(sizes.back(), 1);
    std::vector<PadWidths::Pair> widths(sizes.size(), {0, 0});
    widths[axis] = {0, taps.widened_channels() - sizes[axis]};
    return pad(reshape(moveaxis(weight, -1, axis), sizes), widths);
  }

  static Tensor with_all_columns(const Tensor& weight, int axis, const Ints& wanted) {
    Ints sizes(wanted.begin(), wanted.end() - 1);
    sizes.insert_at(axis, wanted.back());
    const Tensor used = slice(weight, axis, 0, wanted[axis] * wanted.back());
    return laid_out(moveaxis(reshape(used, sizes), axis, -1), axis_range(0, weight.ndim()));
  }

  static std::shared_ptr<Op> without_columns(const Op& op, Problem problem, const Array& image) {
    problem.window.back() = {};
    Ints kernel, stride, dilation, padding, unreached;
    for (const WindowAxis& axis : problem.window) {
      unreached.push_back((image.sizes[2 + kernel.size()] + axis.before + axis.after - axis.span(op.name())) %
                          axis.stride);
      kernel.push_back(axis.kernel);
      stride.push_back(axis.stride);
      dilation.push_back(axis.dilation);
      padding.push_back(axis.before);
      padding.push_back(axis.after);
    }
    return with_attributes(op, {{"kernel_size", kernel},
                                {"stride", stride},
                                {"dilation", dilation},
                                {"padding", padding},
                                {"output_padding", unreached}});
  }

  std::map<std::pair<ValueId, ColumnTaps>, Tensor> spreads_;  // a convolution shares them with its gradients
};

}  // namespace

void widen_thin_convolutions(Draft& draft) { Rewriter::run(draft, Widening()); }

}  // namespace brim::detail::cuda
