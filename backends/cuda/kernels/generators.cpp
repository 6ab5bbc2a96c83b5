#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cuda {
namespace {

constexpr const char* arange_source = R"(
struct Arguments { int64* out; int64 count, start, step; };

KERNEL(a) {
  for (int64 i = first_thread(); i < a.count; i += thread_count()) a.out[i] = a.start + i * a.step;
}
)";

/// Follows ops/shape/random.cpp.
constexpr const char* uniform_source = R"(
struct Arguments { T* out; int64 count; const uint64* state; int64 stride; uint64 skip; };

KERNEL(a) {
  constexpr int per_block = 16 / sizeof(T);
  const uint64 seed = a.state[0], draw = a.state[a.stride];
  for (int64 block = first_thread(); block * per_block < a.count; block += thread_count()) {
    const Pack<uint32, 4> random = philox(seed, draw, a.skip + block);
    const uint32* words = random.at;
    for (int i = 0; i < per_block && block * per_block + i < a.count; ++i) {
      a.out[block * per_block + i] = sizeof(T) == 4
          ? T(words[i] >> 8) * T(0x1p-24)
          : T((uint64(words[2 * i % 4]) << 32 | words[2 * i % 4 + 1]) >> 11) * T(0x1p-53);
    }
  }
}
)";

void arange(int64_t start, int64_t step, const Array& output) {
  Words argument;
  argument.add(output.data, output.count(), start, step);
  launch(arange_source, output.count(), argument);
}

void fill_uniform(const Array& state, int64_t skip, const Array& output) {
  Words argument;
  argument.add(output.data, output.count(), state.data, state.strides[0], skip);
  launch(text("using T = {};{}", output.dtype, uniform_source), divide_up(output.bytes(), vector_bytes), argument);
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::arange.set(device(), arange);
  kernels::uniform.set(device(), fill_uniform);
}

}  // namespace brim::detail::cuda
