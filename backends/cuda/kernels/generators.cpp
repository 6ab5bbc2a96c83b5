#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cuda {
namespace {

constexpr const char* arange_source = R"(
struct Arguments { int64* out; int64 count, start, step; };

KERNEL(Arguments a) {
  for (int64 i = first_thread(); i < a.count; i += thread_count()) a.out[i] = a.start + i * a.step;
}
)";

/// Follows framework/util/philox.h and ops/shape/random.cpp.
constexpr const char* uniform_source = R"(
struct Arguments { T* out; int64 count; const uint64* state; int64 stride; uint64 skip; };

KERNEL(Arguments a) {
  constexpr int per_block = 16 / sizeof(T);
  const uint64 seed = a.state[0], draw = a.state[a.stride];
  for (int64 block = first_thread(); block * per_block < a.count; block += thread_count()) {
    uint32 words[4] = {uint32(a.skip + block), uint32((a.skip + block) >> 32), uint32(draw), uint32(draw >> 32)};
    for (uint32 turn = 0; turn < 10; ++turn) {
      const uint64 first = 0xD2511F53ULL * words[0], second = 0xCD9E8D57ULL * words[2];
      words[0] = uint32(second >> 32) ^ words[1] ^ (uint32(seed) + turn * 0x9E3779B9U);
      words[1] = uint32(second);
      words[2] = uint32(first >> 32) ^ words[3] ^ (uint32(seed >> 32) + turn * 0xBB67AE85U);
      words[3] = uint32(first);
    }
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
