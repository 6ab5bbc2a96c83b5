#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// Dense arrays of shape (blocks, length, width). A thread takes a strip of a block's columns at a time.
template <class T>
void accumulate(const T* input, T* output, int64_t blocks, int64_t length, int64_t width) {
  const int64_t strip = std::min<int64_t>(width, 1024);
  const int64_t strips = divide_up(width, strip);
  parallel_for(blocks * strips, length * strip, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % strips * strip;
      const int64_t columns = std::min(strip, width - first);
      const T* from = input + task / strips * length * width + first;
      T* to = output + (from - input);
      std::copy_n(from, columns, to);
      if (width == 1) {
        T total = from[0];  // in a register, where the loop below would wait for each store
        for (int64_t i = 1; i < length; ++i) to[i] = total += from[i];
        continue;
      }
      for (int64_t row = width; row < length * width; row += width) {
        for (int64_t i = row; i < row + columns; ++i) to[i] = to[i - width] + from[i];
      }
    }
  });
}

void cumsum(const Array& input, int axis, const Array& output) {
  if (output.count() == 0) return;
  const Ints order = memory_order(output);
  const StagedInput terms(input, output.dtype, order);
  const StagedOutput sums(output, output.dtype, order);
  const int64_t length = output.sizes[axis];
  const int64_t blocks = output.count() / length / sums->strides[axis];
  // The two parts of a complex number add up apart.
  const int64_t width = sums->strides[axis] * (is_complex(output.dtype) ? 2 : 1);
  if (real_dtype(output.dtype) == float32) {
    accumulate(terms->as<float>(), sums->as<float>(), blocks, length, width);
  } else if (real_dtype(output.dtype) == float64) {
    accumulate(terms->as<double>(), sums->as<double>(), blocks, length, width);
  } else {
    accumulate(terms->as<uint64_t>(), sums->as<uint64_t>(), blocks, length, width);
  }
  sums.commit();
}

}  // namespace

BRIM_AT_STARTUP { kernels::cumsum.set(Device(), cumsum); }

}  // namespace brim::detail::cpu
