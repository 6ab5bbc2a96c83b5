#include <numeric>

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

KERNEL(Arguments a) {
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

/// Quickselect that moves nothing: each pass counts the elements on either side of a pivot, and draws the next pivot
/// from those that are still in the running. The draw goes by a hash of the position, which sorted input cannot fool.
constexpr std::string_view middle_source = R"(
struct Arguments { const T* in; T* out; int64 count, length, width, results; };

struct Draw {
  uint64 lot = 0;
  Real value{};

  void enter(uint64 new_lot, Real new_value) {
    if (new_lot >= lot) *this = {new_lot, new_value};
  }
};

inline Real select_rank(const T* line, int64 length, int64 step, int64 rank) {
  Real pivot = convert<Real>(line[length / 2 * step]), low{}, high{};
  bool has_low = false, has_high = false;
  for (uint64 pass = 1;; ++pass) {
    int64 below = 0, above = 0;
    Draw lower, higher;
    for (int64 i = 0; i < length; ++i) {
      const Real value = convert<Real>(line[i * step]);
      if (value != value) return value;
      uint64 lot = (i + (pass << 40)) * 0x9E3779B97F4A7C15ULL;
      lot = (lot ^ lot >> 32) * 0x9E3779B97F4A7C15ULL;
      below += value < pivot;
      above += pivot < value;
      if (value < pivot && (!has_low || low < value)) lower.enter(lot, value);
      if (pivot < value && (!has_high || value < high)) higher.enter(lot, value);
    }
    if (rank >= below && rank < length - above) return pivot;
    (rank < below ? has_high : has_low) = true;
    (rank < below ? high : low) = pivot;
    pivot = rank < below ? lower.value : higher.value;
  }
}

KERNEL(Arguments a) {
  for (int64 i = first_thread(); i < a.count; i += thread_count()) {
    const T* line = a.in + i / a.width / a.results * a.length * a.width + i % a.width;
    a.out[i] = convert<T>(select_rank(line, a.length, a.width, (a.length - 1) / 2 + i / a.width % a.results));
  }
}
)";

/// A thread counts the elements that come before its own, and gives up at `k`. It looks in a scattered order, so that
/// on sorted input too most threads soon do.
constexpr std::string_view topk_source = R"(
struct Arguments { const T* in; int64* out; int64 count, length, width, k, largest, hop; };

inline bool is_less(Real a, Real b) { return a < b || (a == a && b != b); }

KERNEL(Arguments a) {
  for (int64 i = first_thread(); i < a.count; i += thread_count()) {
    const int64 own = i / a.width % a.length, block = i / a.width / a.length;
    const T* line = a.in + block * a.length * a.width + i % a.width;
    const Real value = convert<Real>(a.in[i]);
    int64 rank = 0;
    for (int64 seen = 0, at = 0; seen < a.length && rank < a.k; ++seen, at = (at + a.hop) % a.length) {
      const Real other = convert<Real>(line[at * a.width]);
      const bool above = is_less(value, other), below = is_less(other, value);
      rank += above == below ? at < own : a.largest ? above : below;
    }
    if (rank < a.k) a.out[(block * a.k + rank) * a.width + i % a.width] = own;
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

void middle(const Array& input, const Array& output, int axis) {
  if (output.count() == 0) return;
  const Ints order = memory_order(input);
  const StagedInput from(input, input.dtype, order);
  const StagedOutput to(output, input.dtype, order);
  Words argument;
  argument.add(from->data, to->data, output.count(), input.sizes[axis], from->strides[axis], output.sizes[axis]);
  launch(text("using T = {};\nusing Real = {};{}", input.dtype, compute_dtype(input.dtype), middle_source),
         output.count(), argument);
  to.commit();
}

void topk_indices(const Array& input, const Array& output, int axis, bool largest) {
  const Ints order = memory_order(input);
  const StagedInput from(input, input.dtype, order);
  const StagedOutput to(output, int64, order);
  const int64_t length = input.sizes[axis];
  int64_t hop = length * 5 / 8;
  while (std::gcd(hop, length) != 1) ++hop;
  Words argument;
  argument.add(from->data, to->data, input.count(), length, from->strides[axis], output.sizes[axis], largest, hop);
  launch(text("using T = {};\nusing Real = {};{}", input.dtype, compute_dtype(input.dtype), topk_source), input.count(),
         argument);
  to.commit();
}

}  // namespace

BRIM_AT_STARTUP {
  kernels::cumsum.set(device(), cumsum);
  kernels::middle.set(device(), middle);
  kernels::topk_indices.set(device(), topk_indices);
}

}  // namespace brim::detail::cuda
