#include <numeric>

#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/libraries/libraries.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

/// Arrays are volumes: (batch, channel, depth, height, width). The output is dense and channels-last.
constexpr std::string_view volume_source = R"(
struct Slide { int64 kernel, stride, dilation, before, after; };
struct Place { Index at[5]; };

inline Place place_of(Index position, const Divisor (&sizes)[5]) {
  Place place;
  place.at[1] = peel(position, sizes[1]);
  UNROLLED for (int axis = 4; axis >= 2; --axis) place.at[axis] = peel(position, sizes[axis]);
  place.at[0] = position;
  return place;
}

// Where a tap of a window lies along an axis of the image, or -1 in the padding.
inline Index tap_of(Slide slide, Index window, Index tap, Index size) {
  const Index position = window * Index(slide.stride) - Index(slide.before) + tap * Index(slide.dilation);
  return position >= 0 && position < size ? position : -1;
}
)";

/// Both arrays are dense, and a thread takes `width` channels. With the slides built in, the loops unroll.
constexpr std::string_view pool_source = R"(
struct Arguments { int64 count; Divisor sizes[5]; const T* from; T* to; int32* positions; int64 other[3]; };

// Where this thread's channels of one pixel start in the array that it reads.
inline Index offset_of(const Arguments& a, const Place& p, Index z, Index y, Index x) {
  const Index pixel = ((p.at[0] * Index(a.other[0]) + z) * Index(a.other[1]) + y) * Index(a.other[2]) + x;
  return (pixel * Index(a.sizes[1].size) + p.at[1]) * width;
}
)";

constexpr std::string_view max_pool_source = R"(
KERNEL(a) {
  constexpr Slides s = slides;
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const Place p = place_of(i, a.sizes);
    Real best[width] = {};
    Pack<int32, width> winners;
    UNROLLED for (int j = 0; j < width; ++j) winners.at[j] = -1;
    for (Index tz = 0; tz < Index(s.z.kernel); ++tz) {
      for (Index ty = 0; ty < Index(s.y.kernel); ++ty) {
        for (Index tx = 0; tx < Index(s.x.kernel); ++tx) {
          const Index z = tap_of(s.z, p.at[2], tz, a.other[0]), y = tap_of(s.y, p.at[3], ty, a.other[1]);
          const Index x = tap_of(s.x, p.at[4], tx, a.other[2]);
          // A tap in the padding reads some pixel all the same, so that no load waits for a branch.
          const bool exists = z >= 0 && y >= 0 && x >= 0;
          const auto values = load<width>(a.from + (exists ? offset_of(a, p, z, y, x) : 0));
          UNROLLED for (int j = 0; j < width; ++j) {
            const Real value = convert<Real>(values.at[j]);
            const bool wins = exists & (winners.at[j] < 0 | best[j] < value | value != value);
            best[j] = wins ? value : best[j];
            winners.at[j] = wins ? int32((z * Index(a.other[1]) + y) * Index(a.other[2]) + x) : winners.at[j];
          }
        }
      }
    }
    Pack<T, width> maxima;
    UNROLLED for (int j = 0; j < width; ++j) maxima.at[j] = convert<T>(best[j]);
    store(maxima, a.to + i * width);
    store(winners, a.positions + i * width);
  }
}
)";

constexpr std::string_view max_pool_gradient_source = R"(
// The most windows that hold one pixel.
constexpr Index overlap(Slide slide) { return (slide.kernel - 1) * slide.dilation / slide.stride + 1; }
// One of those, in ascending order, or -1.
inline Index window_of(Slide slide, Index pixel, Index i, Index count) {
  const Index padded = pixel + Index(slide.before), window = padded / Index(slide.stride) - (overlap(slide) - 1 - i);
  const bool reaches = padded - window * Index(slide.stride) <= Index((slide.kernel - 1) * slide.dilation);
  return window >= 0 && window < count && reaches ? window : -1;
}

KERNEL(a) {
  constexpr Slides s = slides;
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const Place p = place_of(i, a.sizes);
    const int32 own = (p.at[2] * Index(a.sizes[3].size) + p.at[3]) * Index(a.sizes[4].size) + p.at[4];
    Real sums[width] = {};
    for (Index wz = 0; wz < overlap(s.z); ++wz) {
      for (Index wy = 0; wy < overlap(s.y); ++wy) {
        for (Index wx = 0; wx < overlap(s.x); ++wx) {
          const Index z = window_of(s.z, p.at[2], wz, a.other[0]), y = window_of(s.y, p.at[3], wy, a.other[1]);
          const Index x = window_of(s.x, p.at[4], wx, a.other[2]);
          const bool exists = z >= 0 && y >= 0 && x >= 0;
          const Index offset = exists ? offset_of(a, p, z, y, x) : 0;
          const auto winners = load<width>(a.positions + offset);
          const auto grads = load<width>(a.from + offset);
          UNROLLED for (int j = 0; j < width; ++j) {
            sums[j] += exists & winners.at[j] == own ? convert<Real>(grads.at[j]) : Real(0);
          }
        }
      }
    }
    Pack<T, width> result;
    UNROLLED for (int j = 0; j < width; ++j) result.at[j] = convert<T>(sums[j]);
    store(result, a.to + i * width);
  }
}
)";

/// The sum for an element runs over one more axis (of channels, or the batch) and over three spatial ones: the taps,
/// or for the weight the windows.
constexpr std::string_view convolution_source = R"(
struct Volume { T* data; int64 sizes[5], strides[5]; };
enum Part { image, weight, output };
constexpr Part unknown = Part(unknown_part);
struct Arguments { int64 count; Divisor sizes[5]; Slide slides[3]; Volume parts[3]; T* out; const T* bias; int64 groups; };
struct Meeting { Index pixel, tap, window; };

inline T read(const Volume& v, Index n, Index c, Index z, Index y, Index x) {
  return v.data[n * Index(v.strides[0]) + c * Index(v.strides[1]) + z * Index(v.strides[2]) + y * Index(v.strides[3]) +
                x * Index(v.strides[4])];
}

// `pixel` is -1 if that term of the sum does not exist.
inline Meeting meet(const Arguments& a, int axis, const Place& p, Index term) {
  const Slide& slide = a.slides[axis - 2];
  const Index own = p.at[axis], size = a.parts[image].sizes[axis];
  if (unknown == weight) return {tap_of(slide, term, own, size), own, term};
  if (unknown == output) return {tap_of(slide, own, term, size), term, own};
  const Index start = own + Index(slide.before) - term * Index(slide.dilation), window = start / Index(slide.stride);
  const bool exists = start >= 0 && start % Index(slide.stride) == 0 && window < a.parts[output].sizes[axis];
  return {exists ? own : -1, term, window};
}

KERNEL(a) {
  const Index inputs = a.parts[weight].sizes[1], outputs = a.parts[weight].sizes[0] / a.groups;  // of one group
  const Index planes = unknown == image ? outputs : unknown == weight ? a.parts[image].sizes[0] : inputs;
  const Volume& spanned = a.parts[unknown == weight ? output : weight];
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const Place p = place_of(i, a.sizes);
    double sum = a.bias != nullptr ? convert<double>(a.bias[p.at[1]]) : 0;
    ROLLED for (Index plane = 0; plane < planes; ++plane) {
      const Index n = unknown == weight ? plane : p.at[0];
      const Index k = unknown == image ? p.at[1] / inputs * outputs + plane : p.at[unknown == weight ? 0 : 1];
      const Index c = unknown == image ? p.at[1] % inputs : unknown == weight ? p.at[1] : plane;
      ROLLED for (Index tz = 0; tz < spanned.sizes[2]; ++tz) {
        const Meeting z = meet(a, 2, p, tz);
        ROLLED for (Index ty = 0; z.pixel >= 0 && ty < spanned.sizes[3]; ++ty) {
          const Meeting y = meet(a, 3, p, ty);
          ROLLED for (Index tx = 0; y.pixel >= 0 && tx < spanned.sizes[4]; ++tx) {
            const Meeting x = meet(a, 4, p, tx);
            if (x.pixel < 0) continue;
            double product = 1;
            if (unknown != image) {
              product *= convert<double>(read(a.parts[image], n, k / outputs * inputs + c, z.pixel, y.pixel, x.pixel));
            }
            if (unknown != weight) product *= convert<double>(read(a.parts[weight], k, c, z.tap, y.tap, x.tap));
            if (unknown != output) product *= convert<double>(read(a.parts[output], n, k, z.window, y.window, x.window));
            sum += product;
          }
        }
      }
    }
    a.out[i] = convert<T>(sum);
  }
}
)";

/// What precedes a kernel's own source.
std::string common_source(DType dtype, const Window& window, std::span<const Array* const> arrays) {
  int64_t reach = 0;
  for (const WindowAxis& axis : window) reach = std::max({reach, axis.stride, axis.dilation, axis.before, axis.after});
  for (const Array* array : arrays) reach = std::max(reach, reach_of(*array));
  // A window may span the image and both of its paddings.
  return text("{}using T = {};\n{}", index_type(std::min(reach, int64_t{1} << 40U) * 2), dtype, volume_source);
}

/// The start of a kernel's parameter. A position is `width` channels of the output.
Words places_of(const Array& output, int64_t width) {
  Ints sizes = as_volume(output).sizes;
  sizes[1] /= width;
  Words argument;
  argument.add(output.count() / width);
  for (const int64_t size : sizes) argument.add_divisor(size);
  return argument;
}

/// `positions` is dense and channels-last.
void pool(std::string_view kernel, const Window& window, const Array& input, const Array& output,
          const Array& positions) {
  const Ints order = channels_last_order(input.rank());
  const StagedInput from(input, input.dtype, order);
  const StagedOutput to(output, output.dtype, order);
  const int64_t alignment = std::min({alignment_of(from->data), alignment_of(to->data), alignment_of(positions.data)});
  const int64_t width = alignment < vector_bytes
                            ? 1
                            : std::gcd(input.sizes[1], vector_bytes / std::max<int64_t>(2, item_size(input.dtype)));
  Words argument = places_of(output, width);
  const Ints other = as_volume(input).sizes;
  argument.add(from->data, to->data, positions.data, other[2], other[3], other[4]);
  std::string slides;
  for (const WindowAxis& axis : as_volume(window)) {
    slides += text("{{{}, {}, {}, {}}}, ", axis.kernel, axis.stride, axis.dilation, axis.before);
  }
  launch(text("{}using Real = {};\nconstexpr int width = {};\nconstexpr struct Slides {{ Slide z, y, x; }} "
              "slides{{{}}};{}{}",
              common_source(input.dtype, window, std::array{&*from, &*to}), compute_dtype(input.dtype), width, slides,
              pool_source, kernel),
         output.count() / width, argument);
  to.commit();
}

}  // namespace

void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions) {
  if (values.count() == 0) return;
  const StagedOutput winners(positions, int32, channels_last_order(input.rank()));
  pool(max_pool_source, window, input, values, *winners);
  winners.commit();
}

void max_pool_gradient(const Array& grad, const Array& positions, const Window& window, const Array& output) {
  if (grad.count() == 0) return fill_array(output, 0);
  pool(max_pool_gradient_source, window, grad, output,
       *StagedInput(positions, int32, channels_last_order(grad.rank())));
}

void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& output) {
  if (output.count() == 0) return;
  const StagedOutput result(output, output.dtype, channels_last_order(output.rank()));
  std::optional<StagedInput> bias;
  if (inputs.size() == 3) bias.emplace(inputs[2], output.dtype, Ints{0});
  const std::array parts = problem.parts(inputs, output);
  Words argument = places_of(output, 1);
  for (const WindowAxis& axis : as_volume(problem.window)) argument.add(axis);
  for (const Array* part : parts) {
    const Array volume = as_volume(*part);
    argument.add(volume.data, volume.sizes, volume.strides);
  }
  argument.add(result->data, bias ? (*bias)->data : nullptr, problem.groups);
  launch(text("{}constexpr int unknown_part = {};{}", common_source(output.dtype, problem.window, parts),
              static_cast<int>(problem.unknown), convolution_source),
         output.count(), argument);
  result.commit();
}

BRIM_AT_STARTUP {
  kernels::max_pool.set(device(), max_pool);
  kernels::max_pool_gradient.set(device(), max_pool_gradient);
}

}  // namespace brim::detail::cuda
