// A merge sort, and what is made of it. Blocks sort short runs in shared memory, and each further launch merges
// neighbouring runs. Every run is cut to the length that is wanted, so a few of the largest cost little more than the
// first launch.

#include "brim/backends/cuda/kernels/sort.h"

#include "brim/backends/cuda/engine/launch.h"
#include "brim/framework/util/check.h"
#include "brim/ops/kernels.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t block_entries = 1024;
constexpr int64_t merged_runs = 4;

/// Complex numbers order by their real and then their imaginary parts.
constexpr std::string_view complex_key_source = R"(
struct Key {
  uint64 re, im;

  Key operator~() const { return {~re, ~im}; }
  bool operator==(const Key& other) const { return re == other.re & im == other.im; }
  bool operator<(const Key& other) const { return re < other.re | (re == other.re & im < other.im); }
};
)";

constexpr std::string_view entry_source = R"(
// No two of a line are equal.
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  Position position;

  bool operator<(const Entry& other) const { return key < other.key | (key == other.key & position < other.position); }
};

inline Position count_before(const Entry* run, Position length, Entry entry) {
  Position low = 0;
  while (low < length) {
    const Position middle = (low + length) / 2;
    if (run[middle] < entry) low = middle + 1;
    else length = middle;
  }
  return low;
}
)";

/// Batcher's bitonic network, on as many runs as fill the block. A run's `span` is a power of two.
constexpr std::string_view runs_source = R"(
struct Arguments {
  const T* in;
  Entry* out;
  int64 count, runs, span_bits, kept, length, step, descends, has_nan_first, added;
  Nest<rank, 1> lines;
};

// An unsigned integer that orders as the number does.
template <class Bits, class R> Bits ordered(R value, int64 added) {
  constexpr Bits top = Bits(1) << (8 * sizeof(Bits) - 1);
  if constexpr (is_real<R>) {
    if (value == 0) value = 0;  // and not -0
    Bits bits;
    if constexpr (sizeof(Bits) == 8) bits = element<Bits>(double(value));
    else bits = __float_as_uint(value);
    return bits & top ? ~bits : bits | top;
  } else {
    return is_signed<R> ? Bits(value + (is_negative(value) ? added : 0)) ^ top : Bits(value);
  }
}

template <class R, class K = Key> K key_of(const Arguments& a, R value) {
  if (value != value) return a.descends || a.has_nan_first ? K{} : ~K{};
  K key;
  if constexpr (is_complex<R>) key = {ordered<uint64>(value.re, 0), ordered<uint64>(value.im, 0)};
  else key = ordered<K>(value, a.added);
  return a.descends ? ~key : key;
}

KERNEL(a) {
  __shared__ Entry entries[block_entries];
  const int span = 1 << a.span_bits, per_block = block_entries / span;
  for (int64 first = int64(blockIdx.x) * per_block; first < a.count; first += int64(gridDim.x) * per_block) {
    UNROLLED for (int i = threadIdx.x; i < block_entries; i += block_threads) {
      const Index run = first + (i >> a.span_bits), position = run % Index(a.runs) * span + (i & span - 1);
      const bool exists = run < a.count && position < a.length;
      const Index offset = exists ? advance<0, rank>(a.lines, run / Index(a.runs)).of[0] + position * Index(a.step) : 0;
      entries[i] = {exists ? key_of(a, convert<Real>(a.in[offset])) : ~Key{}, Position(position)};
    }
    for (int size = 2; size <= span; size *= 2) {
      for (int gap = size / 2; gap > 0; gap /= 2) {
        __syncthreads();
        UNROLLED for (int done = 0; done < block_entries / 2; done += block_threads) {
          const int pair = done + threadIdx.x, low = 2 * pair - (pair & gap - 1);
          const int high = 2 * gap == size ? low ^ size - 1 : low + gap;
          const Entry x = entries[low], y = entries[high];
          if (y < x) entries[low] = y, entries[high] = x;
        }
      }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < block_entries; i += block_threads) {
      const int64 run = first + (i >> a.span_bits);
      if (run < a.count && (i & span - 1) < a.kept) a.out[run * a.kept + (i & span - 1)] = entries[i];
    }
    __syncthreads();
  }
}
)";

/// An entry's place is the count of those before it, in its own run and in the others. A line's last run may be short.
constexpr std::string_view merge_source = R"(
struct Arguments { const Entry* in; Entry* out; int64 count, length, run, new_length, new_run; };

KERNEL(a) {
  const Index length = a.length, run = a.run;
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const Index line = i / length, own = i % length / run, merged = own / merged_runs;
    const Entry entry = a.in[i];
    Index place = i % length - own * run;
    for (Index other = merged * merged_runs; other < (merged + 1) * merged_runs && other * a.run < length; ++other) {
      if (other == own || place >= a.new_run) continue;
      place += count_before(a.in + line * length + other * run, smaller(run, length - other * run), entry);
    }
    if (place < a.new_run) a.out[line * Index(a.new_length) + merged * Index(a.new_run) + place] = entry;
  }
}
)";

/// The nest's arrays are the entries, those at the start of each line, the input's lines and the output.
constexpr std::string_view pick_source = R"(
struct Arguments { const Entry* entries; const T* in; Out* out; int64 count, skipped, step; Nest<rank, 4> nest; };

KERNEL(a) {
  for (Index i = first_thread(); i < Index(a.count); i += thread_count()) {
    const auto at = advance<0, rank>(a.nest, i);
    const Position position = a.entries[at.of[0] + a.skipped].position;
    if (!gives_values) {
      a.out[at.of[3]] = convert<Out>(position);
      continue;
    }
    const T first = a.in[at.of[2] + a.entries[at.of[1]].position * a.step];
    const bool is_nan = convert<complex128>(first) != convert<complex128>(first);
    a.out[at.of[3]] = convert<Out>(is_nan ? first : a.in[at.of[2] + position * a.step]);
  }
}
)";

/// Fills `output` from the last entries that are kept, with their positions or their values.
void pick(const Array& input, const Array& output, int axis, int64_t kept, const SortOrder& order, bool gives_values) {
  if (output.count() == 0) return;
  const SortedLines sorted(input, axis, kept, order);
  LoopNest nest{output.sizes, {sorted.strides(), sorted.strides(), input.strides, output.strides}};
  nest.strides[1][axis] = nest.strides[2][axis] = 0;
  nest = coalesce(nest, memory_order(output), 1);
  Words argument;
  argument.add(sorted.entries(), input.data, output.data, output.count(), kept - output.sizes[axis],
               input.strides[axis], nest);
  launch(text("{}{}using T = {};\nusing Out = {};\nconstexpr int rank = {};\nconstexpr bool gives_values = {};{}",
              index_type(std::max(reach_of(input), reach_of(output))), sorted.definitions(), input.dtype, output.dtype,
              nest.sizes.size(), gives_values, pick_source),
         output.count(), argument);
}

void middle(const Array& input, const Array& output, int axis) {
  pick(input, output, axis, input.sizes[axis] / 2 + 1, {.has_nan_first = true}, true);
}

void topk_indices(const Array& input, const Array& output, int axis, bool largest) {
  pick(input, output, axis, output.sizes[axis], {.descends = largest}, false);
}

}  // namespace

SortedLines::SortedLines(const Array& x, int axis, int64_t kept, const SortOrder& order) : strides_(x.rank()) {
  const int64_t length = x.sizes[axis];
  const bool is_wide = item_size(x.dtype) == 8 || std::max(length, order.added_to_negatives) > INT32_MAX / 4;
  const int bits = is_wide ? 64 : 32;
  const int64_t entry_bytes = is_complex(x.dtype) ? 32 : bits / 4;
  definitions_ = text("{}using Position = int{};{}",
                      is_complex(x.dtype) ? std::string(complex_key_source) : text("using Key = uint{};\n", bits), bits,
                      entry_source);
  if (kept == 0) return;
  int64_t lines = 1;
  for (int i = x.rank() - 1; i >= 0; --i) {
    if (i != axis && x.sizes[i] > 1) strides_[i] = kept * std::exchange(lines, lines * x.sizes[i]);
  }
  strides_[axis] = 1;

  const int64_t span = std::min<int64_t>(block_entries, std::bit_ceil(static_cast<uint64_t>(length)));
  int64_t runs = divide_up(length, span);
  int64_t run = std::min(kept, span);
  int64_t line = runs * run;
  // The entries that fill up the last run sort last, so they are never among those kept.
  storage_ = std::make_unique<Storage>(lines * line * entry_bytes, device());
  LoopNest nest{x.sizes, {x.strides}};
  nest.sizes[axis] = 1;
  nest = coalesce(nest, axis_range(0, x.rank()), 1);
  const std::string common = index_type(std::max(reach_of(x), lines * runs * span)) + definitions_;
  Words argument;
  argument.add(x.data, storage_->data(), lines * runs, runs, std::countr_zero(static_cast<uint64_t>(span)), run, length,
               x.strides[axis], order.descends, order.has_nan_first, order.added_to_negatives, nest);
  launch(text("{}using T = {};\nusing Real = {};\nconstexpr int rank = {}, block_entries = {};{}", common, x.dtype,
              compute_dtype(x.dtype), nest.sizes.size(), block_entries, runs_source),
         {divide_up(lines * runs * span, block_entries), block_threads}, argument);

  while (runs > 1) {
    runs = divide_up(runs, merged_runs);
    const int64_t new_run = std::min(kept, merged_runs * run);
    const int64_t new_line = (runs - 1) * new_run + std::min(new_run, line - (runs - 1) * merged_runs * run);
    auto merged = std::make_unique<Storage>(lines * new_line * entry_bytes, device());
    Words words;
    words.add(storage_->data(), merged->data(), lines * line, line, run, new_line, new_run);
    launch(text("{}constexpr int merged_runs = {};{}", common, merged_runs, merge_source), lines * line, words);
    storage_ = std::move(merged);
    run = new_run;
    line = new_line;
  }
}

BRIM_AT_STARTUP {
  kernels::middle.set(device(), middle);
  kernels::topk_indices.set(device(), topk_indices);
}

}  // namespace brim::detail::cuda
