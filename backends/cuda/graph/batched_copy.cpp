#include "brim/backends/cuda/graph/batched_copy.h"

#include "brim/backends/cuda/engine/launch.h"

namespace brim::detail::cuda {
namespace {

constexpr const char* copy_source = R"(
struct Copy { uint8* to; const uint8* from; int64 bytes, first_piece; };
struct Arguments { const Copy* copies; int64 count, pieces, piece_bytes; };
using Vector = Pack<uint32, 4>;

KERNEL(a) {
  for (int64 piece = blockIdx.x; piece < a.pieces; piece += gridDim.x) {
    int low = 0;
    for (int high = a.count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (a.copies[middle].first_piece <= piece ? low : high) = middle;
    }
    const Copy copy = a.copies[low];
    const int64 start = (piece - copy.first_piece) * a.piece_bytes;
    const int bytes = smaller(a.piece_bytes, copy.bytes - start);
    uint8* __restrict__ to = copy.to + start;
    const uint8* __restrict__ from = copy.from + start;
    const int vectors = (uint64(to) | uint64(from)) % 16 == 0 ? bytes / 16 : 0;
    for (int i = threadIdx.x; i < vectors; i += block_threads) ((Vector*)to)[i] = ((const Vector*)from)[i];
    for (int i = 16 * vectors + threadIdx.x; i < bytes; i += block_threads) to[i] = from[i];
  }
}
)";

}  // namespace

void copy_batch(const Copy* copies, int64_t count, int64_t pieces) {
  Words argument;
  argument.add(copies, count, pieces, Copy::piece_bytes);
  launch(copy_source, pieces * block_threads, argument);
}

}  // namespace brim::detail::cuda
