#include "brim/ops/cuda/windows.h"

#include "brim/framework/check.h"
#include "brim/ops/cuda/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

/// Arrays are volumes: (batch, channel, depth, height, width). The output is dense and channels-last.
constexpr std::string_view volume_source = R"(
struct Slide { int64 kernel, stride, dilation, before, after; };
struct Volume { T* data; int64 sizes[5], strides[5]; };
struct Place { Index at[5]; };

inline Place place_of(Index position, const Divisor (&sizes)[5]) {
  Place place;
  place.at[1] = peel(position, sizes[1]);
  UNROLLED for (int axis = 4; axis >= 2; --axis) place.at[axis] = peel(position, sizes[axis]);
  place.at[0] = position;
  return place;
}

inline T read(const Volume& v, Index n, Index c, Index z, Index y, Index x) {
  return v.data[n * Index(v.strides[0]) + c * Index(v.strides[1]) + z * Index(v.strides[2]) + y * Index(v.strides[3]) +
                x * Index(v.strides[4])];
}

// Where a tap of a window lies along an axis of the image, or -1 in the padding.
inline Index tap_of(const Slide& slide, Index window, Index tap, Index size) {
  const Index position = window * Index(slide.stride) - Index(slide.before) + tap * Index(slide.dilation);
  return position >= 0 && position < size ? position : -1;
}
)";

constexpr std::string_view max_pool_source = R"(
struct Arguments { int64 count; Divisor sizes[5]; Slide slides[3]; Volume image; T* values; int32* positions; };

KERNEL(Arguments a) {
  const Index depth = a.image.sizes[2], height = a.image.sizes[3], width = a.image.sizes[4];
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const Place p = place_of(i, a.sizes);
    Real best{};
    int32 winner = -1;
    ROLLED for (Index tz = 0; tz < Index(a.slides[0].kernel); ++tz) {
      const Index z = tap_of(a.slides[0], p.at[2], tz, depth);
      ROLLED for (Index ty = 0; z >= 0 && ty < Index(a.slides[1].kernel); ++ty) {
        const Index y = tap_of(a.slides[1], p.at[3], ty, height);
        ROLLED for (Index tx = 0; y >= 0 && tx < Index(a.slides[2].kernel); ++tx) {
          const Index x = tap_of(a.slides[2], p.at[4], tx, width);
          if (x < 0) continue;
          const Real value = convert<Real>(read(a.image, p.at[0], p.at[1], z, y, x));
          if (winner >= 0 && !(best < value) && value == value) continue;
          best = value;
          winner = (z * height + y) * width + x;
        }
      }
    }
    a.values[i] = convert<T>(best);
    a.positions[i] = winner;
  }
}
)";

/// The sum for an element runs over one more axis (of channels, or the batch) and over three spatial ones: the taps,
/// or for the weight the windows.
constexpr std::string_view convolution_source = R"(
enum Part { image, weight, response };
constexpr Part unknown = Part(unknown_part);
struct Arguments { int64 count; Divisor sizes[5]; Slide slides[3]; Volume parts[3]; T* out; const T* bias; int64 groups; };
struct Meeting { Index pixel, tap, window; };

// `pixel` is -1 if that term of the sum does not exist.
inline Meeting meet(const Arguments& a, int axis, const Place& p, Index term) {
  const Slide& slide = a.slides[axis - 2];
  const Index own = p.at[axis], size = a.parts[image].sizes[axis];
  if (unknown == weight) return {tap_of(slide, term, own, size), own, term};
  if (unknown == response) return {tap_of(slide, own, term, size), term, own};
  const Index start = own + Index(slide.before) - term * Index(slide.dilation), window = start / Index(slide.stride);
  const bool exists = start >= 0 && start % Index(slide.stride) == 0 && window < a.parts[response].sizes[axis];
  return {exists ? own : -1, term, window};
}

KERNEL(Arguments a) {
  const Index inputs = a.parts[weight].sizes[1], outputs = a.parts[weight].sizes[0] / a.groups;  // of one group
  const Index planes = unknown == image ? outputs : unknown == weight ? a.parts[image].sizes[0] : inputs;
  const Volume& spanned = a.parts[unknown == weight ? response : weight];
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
            if (unknown != response) product *= convert<double>(read(a.parts[response], n, k, z.window, y.window, x.window));
            sum += product;
          }
        }
      }
    }
    a.out[i] = convert<T>(sum);
  }
}
)";

/// The parameter of a kernel, as far as its volumes, and the source that they need.
struct WindowCall {
  WindowCall(const Array& output, const Window& window, std::span<const Array* const> volumes) {
    argument.add(output.count());
    for (const int64_t size : as_volume(output).sizes) argument.add_divisor(size);
    int64_t reach = output.count();
    for (const WindowAxis& axis : as_volume(window)) {
      argument.add(axis);
      reach = std::max({reach, axis.stride, axis.dilation, axis.before, axis.after});
    }
    for (const Array* array : volumes) {
      const Array volume = as_volume(*array);
      argument.add(volume.data, volume.sizes, volume.strides);
      reach = std::max(reach, reach_of(volume));
    }
    // A window may span the image and both of its paddings.
    source =
        text("{}using T = {};\n{}", index_type(std::min(reach, int64_t{1} << 40U) * 2), output.dtype, volume_source);
  }

  Words argument;
  std::string source;
};

}  // namespace

void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions) {
  if (values.count() == 0) return;
  const Ints order = channels_last_order(input.rank());
  const StagedOutput greatest(values, values.dtype, order);
  const StagedOutput where(positions, int32, order);
  WindowCall call(values, window, std::array{&input});
  call.argument.add(greatest->data, where->data);
  launch(text("{}using Real = {};{}", call.source, compute_dtype(input.dtype), max_pool_source), values.count(),
         call.argument);
  greatest.commit();
  where.commit();
}

void convolve_directly(const ConvolutionProblem& problem, Arrays inputs, const Array& output) {
  if (output.count() == 0) return;
  const StagedOutput result(output, output.dtype, channels_last_order(output.rank()));
  std::optional<StagedInput> bias;
  if (inputs.size() == 3) bias.emplace(inputs[2], output.dtype, Ints{0});
  WindowCall call(output, problem.window, problem.parts(inputs, output));
  call.argument.add(result->data, bias ? (*bias)->data : nullptr, problem.groups);
  launch(
      text("{}constexpr int unknown_part = {};{}", call.source, static_cast<int>(problem.unknown), convolution_source),
      output.count(), call.argument);
  result.commit();
}

}  // namespace brim::detail::cuda
