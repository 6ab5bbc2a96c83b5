#include "brim/backends/cuda/engine/launch.h"
#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t piece_length = 256;

/// Dense arrays of shape (blocks, length, width). A thread adds up one piece of one line. With no `out` it leaves the
/// piece's total in `totals`, and otherwise it starts from the running sum there.
constexpr std::string_view cumsum_source = R"(
struct Arguments { const T* in; T* out; T* totals; int64 tasks, length, width, piece_length, pieces; };

KERNEL(a) {
  for (int64 task = first_thread(); task < a.tasks; task += thread_count()) {
    const int64 piece = task / a.width % a.pieces, first = piece * a.piece_length;
    int64 at = (task / a.width / a.pieces * a.length + first) * a.width + task % a.width;
    const bool continues = a.out != nullptr && piece > 0;
    T sum = continues ? a.totals[task - a.width] : T{};
    for (int64 i = 0; i < smaller(a.piece_length, a.length - first); ++i, at += a.width) {
      sum = i > 0 || continues ? T(wrapping(sum) + wrapping(a.in[at])) : a.in[at];
      if (a.out != nullptr) a.out[at] = sum;
    }
    if (a.out == nullptr) a.totals[task] = sum;
  }
}
)";

/// `in` and `out` may be the same.
void accumulate(DType dtype, const std::byte* in, std::byte* out, int64_t lines, int64_t length, int64_t width) {
  const int64_t per_piece = lines >= plenty_of_threads ? length : piece_length;
  const int64_t pieces = divide_up(length, per_piece);
  const Storage totals(pieces > 1 ? lines * pieces * item_size(dtype) : 0, device());
  const auto pass = [&](std::byte* destination) {
    Words argument;
    argument.add(in, destination, totals.data(), lines * pieces, length, width, per_piece, pieces);
    launch(text("using T = {};{}", dtype, cumsum_source), lines * pieces, argument);
  };
  if (pieces > 1) {
    pass(nullptr);
    accumulate(dtype, totals.data(), totals.data(), lines, pieces, width);
  }
  pass(out);
}

void cumsum(const Array& input, int axis, const Array& output) {
  if (output.count() == 0) return;
  const Ints order = memory_order(output);
  const StagedInput terms(input, output.dtype, order);
  const StagedOutput sums(output, output.dtype, order);
  const int64_t length = output.sizes[axis];
  accumulate(output.dtype, terms->data, sums->data, output.count() / length, length, sums->strides[axis]);
  sums.commit();
}

}  // namespace

BRIM_AT_STARTUP { kernels::cumsum.set(device(), cumsum); }

}  // namespace brim::detail::cuda
