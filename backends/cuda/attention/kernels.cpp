#include "brim/backends/cuda/attention/source.h"

namespace brim::detail::cuda {

// A block keeps its own rows in shared memory, and the other side's pass through in tiles of `span` rows. Each kernel
// first assumes that all is finite, and starts again with care if its sums are not.
const std::string_view scores_source = R"(
// `share` neighbouring heads use one matrix.
template <class U> struct Operand { U* data; int64 share, strides[rank], rows, row_step, column_step; };

// A query's highest score, 1 over the sum of its weights relative to that, and for the gradient the weighted mean of
// those weights' gradients.
struct alignas(16) Statistics { float peak, share, mean; };

struct Arguments {
  int64 heads;
  int64 sharing;  // how many heads add to one block's sums
  int64 blocks, parts, part_span, sizes[rank];
  double scale;
  Operand<T> query, key, value;
  Operand<Mask> mask;
  Operand<Result> result;
  Operand<T> grad, query_grad, key_grad, value_grad;
  Statistics *statistics, *completed;
  const uint64* draw;
  int64 draw_step;
  double dropout;
};

// Scores are in units of log 2, unless a mask is added to them: its lowest numbers must not overflow.
constexpr bool adds_mask = has_mask && !is_same<Mask, bool>;
constexpr float log2_e = 1.4426950408889634f;
inline float weight_of(float distance) { return power_of_two(adds_mask ? distance * log2_e : distance); }

struct Job {
  const Arguments& a;
  Index head, part, first;

  // The longest go first, among as many heads as share the cache.
  Job(const Arguments& a, Index task) : a(a) {
    const Index blocks = a.blocks, first_head = task / (64 * blocks) * 64;
    const Index heads = smaller<Index>(64, a.heads / a.sharing * a.parts - first_head), own = task - first_head * blocks;
    head = (first_head + own % heads) * Index(a.sharing) % Index(a.heads);
    part = (first_head + own % heads) / Index(a.heads);
    first = (owns_keys ? own / heads : blocks - 1 - own / heads) * own_rows;
  }

  template <class U> Matrix<U> operator[](const Operand<U>& x) const {
    Index rest = head, offset = 0;
    UNROLLED for (int axis = rank - 1; axis >= 0; --axis) {
      const Index index = axis == 0 ? rest : rest % Index(a.sizes[axis]);
      offset += (axis == rank - 1 ? index / Index(x.share) : index) * Index(x.strides[axis]);
      rest /= Index(a.sizes[axis]);
    }
    return {x.data + offset, Index(x.rows), Index(x.row_step), Index(x.column_step)};
  }
  Index queries() const { return a.query.rows; }
  Index keys() const { return a.key.rows; }

  // Calls `fetch(start, stage)` for each tile that matters, one ahead of `use(start, stage)`.
  template <class Fetch, class Use> __forceinline__ void stream(Fetch fetch, Use use) const {
    const Index begin = owns_keys ? (is_causal ? first : 0) : part * Index(a.part_span), top = first + warp_row();
    const Index end = owns_keys ? queries() : smaller<Index>(begin + a.part_span, is_causal ? smaller(keys(), first + own_rows) : keys());
    fetch(begin, 0);
    int stage = 0;
    ROLLED for (Index start = begin; start < end; start += span, stage ^= 1) {
      finish_copies();
      __syncthreads();
      if (start + span < end) fetch(start + span, stage ^ 1);
      const bool is_hidden = is_causal && (owns_keys ? start + span <= top : start >= top + 16 * depth);
      if (!is_hidden && top < (owns_keys ? keys() : queries())) use(start, stage);
    }
    finish_copies();
  }

  // What is hidden gets -infinity, even if its product is NaN.
  __forceinline__ void to_scores(Sums<span>& scores, const Matrix<Mask>& mask, Index start) const {
    const float scale = adds_mask ? a.scale : a.scale * log2_e;
    scores.for_each([&](float& x, int, int) { x *= scale; });
    const Index top = first + warp_row(), count = owns_keys ? queries() : keys();
    const bool meets_diagonal = is_causal && (owns_keys ? start < top + 16 * depth : start + span > top);
    if (!has_mask && !meets_diagonal && start + span <= count) return;
    scores.for_each([&](float& x, int row, int column) {
      const Index own = first + row_of(row), other = start + column_of(column);
      const Index query = owns_keys ? other : own, key = owns_keys ? own : other;
      bool is_seen = other < count && (!is_causal || key <= query);
      if constexpr (has_mask) {
        const float entry = convert<float>(mask.at(smaller(query, queries() - 1), smaller(key, keys() - 1)));
        is_seen &= entry != (adds_mask ? -infinity() : 0);
        if (adds_mask) x += entry;
      }
      x = is_seen ? x : -infinity();
    });
  }
};

// Which weights of a warp's tile dropout keeps. The numbers are counted by query, then head, then key, and come in
// fours. So each thread draws for adjacent keys of one query, and then hands its bits to those that need them.
struct Dropout {
  static constexpr int tile_queries = owns_keys ? span : 16 * depth, tile_keys = owns_keys ? 16 * depth : span;
  static constexpr int word_keys = tile_keys < 32 ? tile_keys : 32, words = tile_queries * tile_keys / word_keys;
  uint32 bits[(words + 31) / 32] = {};
  float factor = 1;

  __forceinline__ Dropout(const Job& job, Index start) {
    if (!drops) return;
    const Arguments& a = job.a;
    factor = a.dropout < 1 ? 1 / (1 - a.dropout) : 0;
    const uint32 least = uint32(ceil(float(a.dropout) * 0x1p24f));
    const uint64 seed = a.draw[0], draw = a.draw[a.draw_step];
    const Index top = job.first + warp_row();
    UNROLLED for (int i = 0; 32 * i < words; ++i) {
      const int word = 32 * i + lane();
      const Index query = (owns_keys ? start : top) + word % tile_queries;
      const uint64 first = (query * a.heads + job.head) * a.key.rows + (owns_keys ? top : start) + word / tile_queries * word_keys;
      uint64 found = 0;
      _Pragma("unroll 2") for (int done = 0; done < word_keys + int(first % 4); done += 4) {
        const Pack<uint32, 4> random = philox(seed, draw, (first + done) / 4);
        uint32 four = 0;
        UNROLLED for (int j = 0; j < 4; ++j) four |= uint32(random.at[j] >> 8 >= least) << j;
        found |= uint64(four) << done;
      }
      bits[i] = found >> first % 4;
    }
  }

  __forceinline__ void apply(Sums<span>& tile) const {
    if (!drops) return;
    uint32 held[owns_keys ? span / 4 : 2 * depth * span / word_keys];
    UNROLLED for (int i = 0; i < sizeof(held) / 4; ++i) {
      const int word = owns_keys ? i / 2 * 8 + i % 2 : 8 * i;
      held[i] = __shfl_sync(whole_warp, bits[word / 32], word % 32 + (owns_keys ? 2 * pair() : group()));
      held[i] >>= owns_keys ? group() : 2 * pair();
    }
    tile.for_each([&](float& x, int row, int column) {
      const uint32 own = owns_keys ? held[column / 8 * 2 + column % 2] >> 8 * row
                                   : held[column / word_keys * 2 * depth + row] >> column % word_keys;
      x = own & 1 ? x * factor : 0;
    });
  }
};

// Over the four threads that share a row.
inline float row_maximum(float x) {
  x = fmaxf(x, __shfl_xor_sync(whole_warp, x, 1));
  return fmaxf(x, __shfl_xor_sync(whole_warp, x, 2));
}
inline float row_sum(float x) {
  x += __shfl_xor_sync(whole_warp, x, 1);
  return x + __shfl_xor_sync(whole_warp, x, 2);
}

using Keys = Tile<span, key_size>;
using Values = Tile<span, value_size>;
using OwnKeys = Tile<own_rows, key_size>;
using OwnValues = Tile<own_rows, value_size>;
constexpr int stage_bytes = Keys::bytes + Values::bytes + span * sizeof(Statistics);
inline Keys keys_of(int stage) { return {shared_memory + stage * stage_bytes}; }
inline Values values_of(int stage) { return {keys_of(stage).data + Keys::bytes}; }
inline Statistics* statistics_of(int stage) { return (Statistics*)(values_of(stage).data + Values::bytes); }
inline OwnKeys own_keys() { return {shared_memory + 2 * stage_bytes}; }
inline OwnValues own_values() { return {own_keys().data + OwnKeys::bytes}; }

// True if it needs care.
template <bool IsCareful> __forceinline__ bool attend(Job job);
__noinline__ inline void attend_with_care(const Arguments& a, Index task) { attend<true>(Job(a, task)); }

// Two blocks on each multiprocessor, which bounds the registers.
KERNEL_WITH_BOUNDS(a, threads, 2) {
  for (Index task = blockIdx.x; task < Index(a.heads / a.sharing * a.parts * a.blocks); task += gridDim.x) {
    if (!__syncthreads_or(attend<false>(Job(a, task)))) continue;
    attend_with_care(a, task);
    __syncthreads();
  }
}
)";

const std::string_view forward_source = R"(
template <bool IsCareful> __forceinline__ bool attend(Job job) {
  const Arguments& a = job.a;
  const Matrix<T> key = job[a.key], value = job[a.value];
  const Matrix<Mask> mask = job[a.mask];
  own_keys().fill(job[a.query], job.first);
  Sums<Values::columns> sums;
  float peaks[2 * depth], totals[2 * depth] = {};
  UNROLLED for (float& peak : peaks) peak = -infinity();

  const auto fetch = [&](Index start, int stage) {
    keys_of(stage).fill(key, start);
    values_of(stage).fill(value, start);
  };
  job.stream(fetch, [&](Index start, int stage) {
    Sums<span> scores = products<IsCareful>(own_keys(), keys_of(stage));
    job.to_scores(scores, mask, start);
    float bases[2 * depth], shrinks[2 * depth];
    UNROLLED for (int row = 0; row < 2 * depth; ++row) bases[row] = peaks[row];
    scores.for_each([&](float x, int row, int) { bases[row] = fmaxf(bases[row], x); });
    UNROLLED for (int row = 0; row < 2 * depth; ++row) {
      const float peak = row_maximum(bases[row]);
      bases[row] = peak == -infinity() ? 0 : peak;
      shrinks[row] = weight_of(peaks[row] - bases[row]);
      peaks[row] = peak;
      totals[row] *= shrinks[row];
    }
    scores.for_each([&](float& x, int row, int) { totals[row] += x = weight_of(x - bases[row]); });
    sums.for_each([&](float& x, int row, int) { x = IsCareful && shrinks[row] == 0 ? 0 : x * shrinks[row]; });
    Dropout(job, start).apply(scores);
    add_weighted<IsCareful>(sums, scores, values_of(stage));
  });

  UNROLLED for (int row = 0; row < 2 * depth; ++row) {
    const float total = row_sum(totals[row]);
    totals[row] = total == 0 ? 0 : 1 / total;
    const Index query = job.first + row_of(row);
    if (a.statistics == nullptr || pair() != 0 || query >= job.queries()) continue;
    a.statistics[(job.part * a.heads + job.head) * job.queries() + query] = {total == 0 ? 0 : peaks[row], totals[row]};
  }
  sums.for_each([&](float& x, int row, int) { x *= totals[row]; });
  Matrix<Result> result = job[a.result];
  result.data += job.part * a.heads * job.queries() * value_size;
  store_rows<value_size>(sums, result, job.first);
  return !sums.are_finite();
}
)";

const std::string_view backward_source = R"(
template <bool IsCareful> __forceinline__ bool attend(Job job) {
  const Arguments& a = job.a;
  Matrix<T> left, right;
  Matrix<Mask> mask;
  own_keys().fill(job[owns_keys ? a.key : a.query], job.first);
  own_values().fill(job[owns_keys ? a.value : a.grad], job.first);
  Statistics* completed = a.completed + job.head * job.queries();

  Statistics own[2 * depth];
  if constexpr (!owns_keys) {
    const Matrix<T> grad = job[a.grad];
    const Matrix<Result> result = job[a.result];
    UNROLLED for (int row = 0; row < 2 * depth; ++row) {
      constexpr int width = is_aligned ? 16 / sizeof(T) : 1;
      const Index query = smaller(job.first + row_of(row), job.queries() - 1);
      own[row] = a.statistics[job.head * job.queries() + query];
      float mean = 0;
      _Pragma("unroll 4") for (int done = 0; done < value_size; done += 4 * width) {
        const int column = done + pair() * width;
        if (value_size % (4 * width) != 0 && column >= value_size) break;
        const auto slopes = load<width>(&grad.at(query, column));
        const auto values = load<width>(&result.at(query, column));
        UNROLLED for (int j = 0; j < width; ++j) mean = fmaf(convert<float>(slopes.at[j]), convert<float>(values.at[j]), mean);
      }
      own[row].mean = row_sum(mean);
      if (pair() == 0 && query == job.first + row_of(row)) completed[query] = own[row];
    }
  }

  Sums<Keys::columns> sums;
  Sums<Values::columns> value_sums;
  const auto fetch = [&](Index start, int stage) {
    keys_of(stage).fill(left, start);
    values_of(stage).fill(right, start);
    for (int i = threadIdx.x; owns_keys && i < span; i += threads) {
      const bool exists = start + i < job.queries();
      copy_later((char*)(statistics_of(stage) + i), completed + (exists ? start + i : 0), exists ? 16 : 0);
    }
  };
  const auto use = [&](Index start, int stage) {
    Sums<span> weights = products<IsCareful>(own_keys(), keys_of(stage));
    job.to_scores(weights, mask, start);
    Sums<span> slopes = products<IsCareful>(own_values(), values_of(stage));
    const Dropout dropout(job, start);
    dropout.apply(slopes);
    weights.for_each([&](float& weight, int row, int column) {
      const Statistics query = owns_keys ? statistics_of(stage)[column_of(column)] : own[row];
      float& slope = slopes.of(row, column);
      weight = weight_of(weight - query.peak) * query.share;
      slope = IsCareful && weight == 0 ? 0 : weight * (slope - query.mean);
    });
    if constexpr (owns_keys) {
      dropout.apply(weights);
      add_weighted<IsCareful>(value_sums, weights, values_of(stage));
    }
    add_weighted<IsCareful>(sums, slopes, keys_of(stage));
  };
  ROLLED for (Index done = 1;; ++done, ++job.head, completed += job.queries()) {
    left = job[owns_keys ? a.query : a.key];
    right = job[owns_keys ? a.grad : a.value];
    mask = job[a.mask];
    job.stream(fetch, use);
    if (!owns_keys || done == a.sharing) break;
    __syncthreads();
  }

  sums.for_each([&](float& x, int, int) { x *= float(a.scale); });
  store_rows<key_size>(sums, job[owns_keys ? a.key_grad : a.query_grad], job.first);
  if constexpr (owns_keys) store_rows<value_size>(value_sums, job[a.value_grad], job.first);
  return !sums.are_finite() || (owns_keys && !value_sums.are_finite());
}
)";

const std::string_view joining_source = R"(
struct alignas(16) Statistics { float peak, share, mean; };
struct Arguments { const float* results; const Statistics* statistics; T* out; int64 parts, rows, size; double unit; Nest<rank, 1> nest; };

KERNEL(a) {
  for (Index i = first_thread(); i < Index(a.rows * a.size); i += thread_count()) {
    const Statistics* own = a.statistics + i / Index(a.size);
    float peak = -__uint_as_float(0x7f800000), total = 0, sum = 0;
    _Pragma("unroll 8") for (Index part = 0; part < Index(a.parts); ++part) {
      const Statistics found = own[part * Index(a.rows)];
      peak = found.share == 0 ? peak : fmaxf(peak, found.peak);
    }
    _Pragma("unroll 8") for (Index part = 0; part < Index(a.parts); ++part) {
      const Statistics found = own[part * Index(a.rows)];
      const float result = a.results[part * Index(a.rows * a.size) + i];
      const float weight = found.share == 0 ? 0 : exp((found.peak - peak) * float(a.unit)) / found.share;
      total += weight;
      sum += weight == 0 ? 0 : weight * result;
    }
    a.out[advance<0, rank>(a.nest, i).of[0]] = convert<T>(total == 0 ? 0 : sum / total);
  }
}
)";

}  // namespace brim::detail::cuda
