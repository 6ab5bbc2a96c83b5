// Kernels that compute each element from its position.

#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/philox.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cpu {
namespace {

template <class T>
void fill_uniform(const Array& output, uint64_t seed, uint64_t draw, uint64_t skip) {
  constexpr int64_t per_block = 16 / sizeof(T);
  const int64_t count = output.count();
  parallel_for(divide_up(count, per_block), 8 * per_block, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const std::array<uint32_t, 4> words = philox(skip + block, draw, seed);
      T* out = output.as<T>() + block * per_block;
      for (int64_t i = 0; i < std::min(per_block, count - block * per_block); ++i) {
        if constexpr (sizeof(T) == 4) {
          out[i] = static_cast<T>(words[i] >> 8U) * 0x1p-24F;
        } else {
          out[i] = static_cast<T>((uint64_t{words[2 * i]} << 32U | words[2 * i + 1]) >> 11U) * 0x1p-53;
        }
      }
    }
  });
}

void uniform(const Array& state, int64_t skip, const Array& output) {
  const auto* words = state.as<uint64_t>();
  (output.dtype == float32 ? fill_uniform<float> : fill_uniform<double>)(output, words[0], words[state.strides[0]],
                                                                         skip);
}

void arange(int64_t start, int64_t step, const Array& output) {
  for (int64_t i = 0; i < output.sizes[0]; ++i) output.as<int64_t>()[i] = start + i * step;
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::uniform.set(Device(), uniform);
  kernels::arange.set(Device(), arange);
}

}  // namespace brim::detail::cpu
