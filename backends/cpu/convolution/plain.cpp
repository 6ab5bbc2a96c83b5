#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

using Problem = ConvolutionProblem;

/// Calls `visit(image, weight, output)` with the offsets of each product in one plane of each row-major volume.
template <class Visit>
void for_each_product(const Window& window, const Ints& image, const Ints& output, const Visit& visit) {
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  for (int64_t row = 0; row < output[2] * output[3]; ++row) {
    const int64_t z = row / output[3];
    const int64_t y = row % output[3];
    for (int64_t i = depth.first_tap(z), i_end = depth.end_tap(z, image[2]); i < i_end; ++i) {
      for (int64_t j = height.first_tap(y), j_end = height.end_tap(y, image[3]); j < j_end; ++j) {
        const int64_t image_row = (depth.position(z, i) * image[3] + height.position(y, j)) * image[4];
        const int64_t weight_row = (i * height.kernel + j) * width.kernel;
        for (int64_t k = 0; k < width.kernel; ++k) {
          for (int64_t x = 0; x < output[4]; ++x) {
            const int64_t column = width.position(x, k);
            if (column >= 0 && column < image[4]) visit(image_row + column, weight_row + k, row * output[4] + x);
          }
        }
      }
    }
  }
}

/// Adds every product to the unknown part. Each plane of that part belongs to one thread.
void accumulate(const Problem& problem, const Array& image, const Array& weight, const Array& output) {
  const Window window = as_volume(problem.window);
  const int64_t group_inputs = weight.sizes[1];
  const int64_t group_outputs = weight.sizes[0] / problem.groups;
  // `input` counts within the group of `result`.
  const auto add_plane = [&](int64_t sample, int64_t filter, int64_t input) {
    const auto plane = [](const Array& array, int64_t i, int64_t j) {
      return array.as<double>() + i * array.strides[0] + j * array.strides[1];
    };
    double* x = plane(image, sample, filter / group_outputs * group_inputs + input);
    double* w = plane(weight, filter, input);
    double* y = plane(output, sample, filter);
    for_each_product(window, image.sizes, output.sizes, [&](int64_t i, int64_t j, int64_t k) {
      if (problem.unknown == Problem::image) x[i] += w[j] * y[k];
      if (problem.unknown == Problem::weight) w[j] += x[i] * y[k];
      if (problem.unknown == Problem::output) y[k] += x[i] * w[j];
    });
  };

  const Ints& sizes = std::array{&image, &weight, &output}[problem.unknown]->sizes;
  const int64_t terms = std::array{group_outputs, image.sizes[0], group_inputs}[problem.unknown];
  parallel_for(sizes[0] * sizes[1], terms * output.strides[1], [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t i = item / sizes[1];
      const int64_t j = item % sizes[1];
      for (int64_t term = 0; term < terms; ++term) {
        if (problem.unknown == Problem::image) add_plane(i, j / group_inputs * group_outputs + term, j % group_inputs);
        if (problem.unknown == Problem::weight) add_plane(term, i, j);
        if (problem.unknown == Problem::output) add_plane(i, j, term);
      }
    }
  });
}

}  // namespace

void convolve_directly(const Problem& problem, Arrays inputs, const Array& result) {
  if (result.count() == 0) return;
  const Ints row_major = axis_range(0, result.rank());
  const StagedInput first(inputs[0], float64, row_major);
  const StagedInput second(inputs[1], float64, row_major);
  const StagedOutput staged(result, float64, row_major);
  if (inputs.size() == 3) {
    Array bias = inputs[2];
    bias.sizes.resize(result.rank() - 1, 1);
    bias.strides.resize(result.rank() - 1, 0);
    copy_array(bias, *staged);
  } else {
    fill_array(*staged, 0);
  }
  const Arrays::List known{&*first, &*second};
  const auto [image, weight, output] = problem.parts(known, *staged);
  accumulate(problem, as_volume(*image), as_volume(*weight), as_volume(*output));
  staged.commit();
}

}  // namespace brim::detail::cpu
