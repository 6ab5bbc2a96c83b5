#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// Dense arrays of shape (blocks, length, width). A thread takes a strip of a block's columns at a time.
template <class T, class Combine>
void accumulate(const T* input, T* output, int64_t blocks, int64_t length, int64_t width, Combine combine) {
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
        for (int64_t i = 1; i < length; ++i) to[i] = total = combine(total, from[i]);
        continue;
      }
      for (int64_t row = width; row < length * width; row += width) {
        for (int64_t i = row; i < row + columns; ++i) to[i] = combine(to[i - width], from[i]);
      }
    }
  });
}

template <class Combine>
void running_totals(const Array& input, int axis, const Array& output) {
  if (output.count() == 0) return;
  const Ints order = memory_order(output);
  const StagedInput terms(input, output.dtype, order);
  const StagedOutput sums(output, output.dtype, order);
  const int64_t length = output.sizes[axis];
  const int64_t blocks = output.count() / length / sums->strides[axis];
  const auto run = [&]<class T>(T /*tag*/) {
    accumulate(terms->as<T>(), sums->as<T>(), blocks, length, sums->strides[axis], Combine());
  };
  if (is_complex(output.dtype)) {
    output.dtype == complex64 ? run(std::complex<float>()) : run(std::complex<double>());
  } else if (is_floating(output.dtype)) {
    output.dtype == float32 ? run(float{}) : run(double{});
  } else {
    run(uint64_t{});
  }
  sums.commit();
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::cumsum.set(Device(), running_totals<std::plus<>>);
  kernels::cumprod.set(Device(), running_totals<std::multiplies<>>);
}

}  // namespace brim::detail::cpu
