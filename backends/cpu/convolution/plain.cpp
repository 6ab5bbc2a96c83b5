#include "brim/framework/runtime/threads.h"
#include "brim/backends/cpu/convolution/convolution.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

using Problem = ConvolutionProblem;

/// Calls `visit(image, weight, response)` with the offsets of each product in one plane of each row-major volume.
template <class Visit>
void for_each_product(const Window& window, const Ints& image, const Ints& response, const Visit& visit) {
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  for (int64_t row = 0; row < response[2] * response[3]; ++row) {
    const int64_t z = row / response[3];
    const int64_t y = row % response[3];
    for (int64_t i = depth.first_tap(z), i_end = depth.end_tap(z, image[2]); i < i_end; ++i) {
      for (int64_t j = height.first_tap(y), j_end = height.end_tap(y, image[3]); j < j_end; ++j) {
        const int64_t image_row = (depth.position(z, i) * image[3] + height.position(y, j)) * image[4];
        const int64_t weight_row = (i * height.kernel + j) * width.kernel;
        for (int64_t k = 0; k < width.kernel; ++k) {
          for (int64_t x = 0; x < response[4]; ++x) {
            const int64_t column = width.position(x, k);
            if (column >= 0 && column < image[4]) visit(image_row + column, weight_row + k, row * response[4] + x);
          }
        }
      }
    }
  }
}

/// Adds every product to the unknown part. Each plane of that part belongs to one thread.
void accumulate(const Problem& problem, const Array& image, const Array& weight, const Array& response) {
  const Window window = as_volume(problem.window);
  const int64_t group_inputs = weight.sizes[1];
  const int64_t group_outputs = weight.sizes[0] / problem.groups;
  // `input` counts within the group of `output`.
  const auto add_plane = [&](int64_t sample, int64_t output, int64_t input) {
    const auto plane = [](const Array& array, int64_t i, int64_t j) {
      return array.as<double>() + i * array.strides[0] + j * array.strides[1];
    };
    double* x = plane(image, sample, output / group_outputs * group_inputs + input);
    double* w = plane(weight, output, input);
    double* y = plane(response, sample, output);
    for_each_product(window, image.sizes, response.sizes, [&](int64_t i, int64_t j, int64_t k) {
      if (problem.unknown == Problem::image) x[i] += w[j] * y[k];
      if (problem.unknown == Problem::weight) w[j] += x[i] * y[k];
      if (problem.unknown == Problem::response) y[k] += x[i] * w[j];
    });
  };

  const Ints& sizes = std::array{&image, &weight, &response}[problem.unknown]->sizes;
  const int64_t terms = std::array{group_outputs, image.sizes[0], group_inputs}[problem.unknown];
  parallel_for(sizes[0] * sizes[1], terms * response.strides[1], [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t i = item / sizes[1];
      const int64_t j = item % sizes[1];
      for (int64_t term = 0; term < terms; ++term) {
        if (problem.unknown == Problem::image) add_plane(i, j / group_inputs * group_outputs + term, j % group_inputs);
        if (problem.unknown == Problem::weight) add_plane(term, i, j);
        if (problem.unknown == Problem::response) add_plane(i, j, term);
      }
    }
  });
}

}  // namespace

void convolve_directly(const Problem& problem, Arrays inputs, const Array& output) {
  if (output.count() == 0) return;
  const Ints row_major = axis_range(0, output.rank());
  const StagedInput first(inputs[0], float64, row_major);
  const StagedInput second(inputs[1], float64, row_major);
  const StagedOutput result(output, float64, row_major);
  if (inputs.size() == 3) {
    Array bias = inputs[2];
    bias.sizes.resize(output.rank() - 1, 1);
    bias.strides.resize(output.rank() - 1, 0);
    copy_array(bias, *result);
  } else {
    fill_array(*result, 0);
  }
  const Arrays::List known{&*first, &*second};
  const auto [image, weight, response] = problem.parts(known, *result);
  accumulate(problem, as_volume(*image), as_volume(*weight), as_volume(*response));
  result.commit();
}

}  // namespace brim::detail::cpu
