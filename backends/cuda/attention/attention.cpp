// Chooses the tiles of attention's kernels, and launches them.

#include "brim/backends/cuda/attention/attention.h"

#include <numbers>
#include <numeric>

#include "brim/backends/cuda/api.h"
#include "brim/backends/cuda/attention/source.h"
#include "brim/backends/cuda/engine/launch.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cuda {
namespace {

constexpr int64_t statistics_floats = 4;
constexpr int64_t band_rows = 16;
/// The sums of longer rows would not fit the registers.
constexpr int64_t max_row_bytes = 512;
/// About two for each multiprocessor. It is fixed, so that the order of a sum does not depend on the card.
constexpr int64_t enough_blocks = 256;

enum class Role : uint8_t { forward, query_gradient, key_gradient };

struct Tiling {
  int64_t depth;  // bands of rows in each warp
  int64_t span;   // rows in each tile that passes through
  int64_t warps = 4;

  int64_t own_rows() const { return band_rows * depth * warps; }
};

int64_t rows_of(const Array& x) { return x.rank() < 2 ? 1 : x.sizes[x.rank() - 2]; }
int64_t pitch_of(int64_t size, DType dtype) { return divide_up(size, 16) * 16 * item_size(dtype) + vector_bytes; }

/// With the result's rank, and with stride 0 wherever the size is 1.
Array with_rank(Array x, int rank) {
  while (x.rank() < rank) {
    x.sizes.insert_at(0, 1);
    x.strides.insert_at(0, 0);
  }
  for (int axis = 0; axis < rank; ++axis) x.strides[axis] *= x.sizes[axis] > 1 ? 1 : 0;
  return x;
}

/// True if its rows are whole vectors.
bool has_aligned_rows(const Array& x) {
  const int64_t width = vector_bytes / item_size(x.dtype);
  const auto is_whole = [&](int64_t count) { return count % width == 0; };
  return alignment_of(x.data) == vector_bytes && x.strides.back() == 1 && is_whole(x.sizes.back()) &&
         std::all_of(x.strides.begin(), x.strides.end() - 1, is_whole);
}

/// The arguments of one call, as the kernels' `Arguments` lists them.
class Heads {
 public:
  enum Operand : uint8_t { query, key, value, mask, result, grad, query_grad, key_grad, value_grad, operand_count };

  Heads(Arrays inputs, const Array& output, const AttentionKind& kind)
      : rank_(std::max(3, output.rank())), kind_(kind) {
    if (kind.dropout > 0) draw_ = inputs[inputs.size() - 1];
    for (int i = 0; i < inputs.size() - (draw_ ? 1 : 0); ++i) set(static_cast<Operand>(i), inputs[i]);
    if (operands_[mask]) set(mask, **(mask_ = std::make_shared<GpuInput>(inputs[mask])));
    set(result, output);
  }

  void set(Operand which, const Array& x) { operands_[which] = with_rank(x, rank_); }
  const Array& operator[](Operand which) const { return *operands_[which]; }
  bool adds_mask() const { return operands_[mask] && (*this)[mask].dtype != bool_; }
  int64_t count() const { return (*this)[result].count() / rows_of((*this)[result]) / (*this)[result].sizes.back(); }

  /// In decoding, the heads that share their keys count as the queries of one head, which reads those keys once.
  void join_sharing_heads() {
    const int axis = rank_ - 3;
    const int64_t heads = (*this)[result].sizes[axis];
    const int64_t sharing = heads / std::lcm((*this)[key].sizes[axis], (*this)[value].sizes[axis]);
    if (kind_.causal || draw_ || rows_of((*this)[result]) > 1) return;
    for (const Operand which : {query, mask, result}) {
      if (!operands_[which]) continue;
      Array& x = *operands_[which];
      x.sizes[axis] = heads / sharing;
      x.sizes[axis + 1] = sharing;
      x.strides[axis + 1] = std::exchange(x.strides[axis], x.strides[axis] * sharing);
    }
  }

  Tiling tiling_for(Role role) const {
    const int64_t rows = rows_of((*this)[role == Role::key_gradient ? key : query]);
    const int64_t size = std::max((*this)[key].sizes.back(), (*this)[value].sizes.back());
    const bool is_single = (*this)[query].dtype == float32;
    // Two bands read half as much shared memory for each product, but need twice the registers, and more rows.
    const bool is_deep = size <= 64 && role != Role::key_gradient && count() * divide_up(rows, 128) >= enough_blocks &&
                         rows > 64 && !splits_floats();
    const bool is_short = size > 128 || (is_single && size > 32) || (role != Role::forward && (is_deep || size > 64));
    Tiling tiling{is_deep ? 2 : 1, is_short ? 32 : 64};
    while (shared_bytes(role, tiling) > gpu().limits().dynamic_shared_bytes) {
      (tiling.span > band_rows ? tiling.span : tiling.warps) /= 2;
    }
    return tiling;
  }

  /// Each of `parts` takes `part_span` keys.
  void run(Role role, const Tiling& tiling, std::array<const std::byte*, 2> statistics, int64_t parts = 1,
           int64_t part_span = 0) const {
    const int64_t blocks = divide_up(rows_of((*this)[role == Role::key_gradient ? key : query]), tiling.own_rows());
    const Ints& sizes = (*this)[result].sizes;
    const int64_t sharing = role == Role::key_gradient ? sizes[rank_ - 3] / (*this)[key].sizes[rank_ - 3] : 1;
    Words argument;
    argument.add(count(), sharing, blocks, parts, parts > 1 ? part_span : rows_of((*this)[key]),
                 Ints(sizes.begin(), sizes.end() - 2), kind_.scale);
    int64_t reach = parts * (*this)[result].count();
    bool is_aligned = true;
    for (int i = 0; i < operand_count; ++i) {
      const Array& x = operands_[i] ? *operands_[i] : (*this)[query];
      argument.add(x.data, sizes[rank_ - 3] / x.sizes[rank_ - 3], Ints(x.strides.begin(), x.strides.end() - 2),
                   rows_of(x), x.strides[rank_ - 2], x.strides.back());
      reach = std::max({reach, reach_of(x), count() * rows_of(x)});
      is_aligned = is_aligned && (i == mask || has_aligned_rows(x));
    }
    argument.add(statistics[0], statistics[1], draw_ ? draw_->data : nullptr, draw_ ? draw_->strides[0] : 0,
                 kind_.dropout);
    const std::string constants = text(
        "{}using T = {};\nusing Mask = {};\nusing Result = {};\n"
        "constexpr int rank = {}, key_size = {}, value_size = {}, depth = {}, span = {}, warps = {};\n"
        "constexpr bool has_mask = {}, is_causal = {}, is_aligned = {}, splits_floats = {}, owns_keys = {}, drops = "
        "{};\n",
        index_type(reach), (*this)[query].dtype, operands_[mask] ? (*this)[mask].dtype : bool_, (*this)[result].dtype,
        rank_ - 2, (*this)[key].sizes.back(), sizes.back(), tiling.depth, tiling.span, tiling.warps,
        operands_[mask].has_value(), kind_.causal, is_aligned, splits_floats(), role == Role::key_gradient,
        draw_.has_value());
    launch(text("{}{}{}{}", constants, tiles_source, scores_source,
                role == Role::forward ? forward_source : backward_source),
           {count() / sharing * parts * blocks, warp_threads * tiling.warps, shared_bytes(role, tiling)}, argument);
  }

 private:
  bool splits_floats() const { return (*this)[query].dtype == float32 && !brim::cuda::allows_tf32(); }

  int64_t shared_bytes(Role role, const Tiling& tiling) const {
    const int64_t keys = pitch_of((*this)[key].sizes.back(), (*this)[key].dtype);
    const int64_t values = pitch_of((*this)[value].sizes.back(), (*this)[key].dtype);
    return 2 * tiling.span * (keys + values + statistics_floats * item_size(float32)) +
           tiling.own_rows() * (keys + (role == Role::forward ? 0 : values));
  }

  int rank_;
  AttentionKind kind_;
  std::optional<Array> draw_;
  std::shared_ptr<GpuInput> mask_;
  std::array<std::optional<Array>, operand_count> operands_;
};

/// Few queries would leave most of the GPU idle, so blocks take parts of the keys, and a second kernel joins them.
void attend_in_parts(Heads heads, const Tiling& tiling, int64_t part_span) {
  const Array result = heads[Heads::result];
  const int64_t parts = divide_up(rows_of(heads[Heads::key]), part_span);
  Array partial = dense_array("attention", float32, device(), result.sizes);
  const Storage results(parts * partial.bytes(), device());
  const Storage statistics(parts * statistics_for(result).bytes(), device());
  partial.data = results.data();
  heads.set(Heads::result, partial);
  heads.run(Role::forward, tiling, {statistics.data()}, parts, part_span);

  Words argument;
  argument.add(results.data(), statistics.data(), result.data, parts, result.count() / result.sizes.back(),
               result.sizes.back(), heads.adds_mask() ? 1 : std::numbers::ln2,
               LoopNest{result.sizes, {result.strides}});
  launch(
      text("{}using T = {};\nconstexpr int rank = {};{}",
           index_type(std::max(reach_of(result), parts * result.count())), result.dtype, result.rank(), joining_source),
      result.count(), argument);
}

bool can_attend(DType dtype, int64_t size, bool /*has_dropout*/) {
  return gpu().limits().architecture >= 80 && dtype != float64 && size * item_size(dtype) <= max_row_bytes;
}

void attend_forward_and_backward(const Array& grad, Arrays inputs, Arrays outputs, const AttentionKind& kind) {
  Array result = dense_array("attention", grad.dtype, device(), grad.sizes);
  Array statistics = statistics_for(result);
  const Storage of_result(result.bytes(), device());
  const Storage of_statistics(statistics.bytes(), device());
  result.data = of_result.data();
  statistics.data = of_statistics.data();
  attend(inputs, result, &statistics, kind);
  attend_backward(grad, inputs, result, statistics, outputs, kind);
}

}  // namespace

Array statistics_for(const Array& result) {
  Ints sizes = result.sizes;
  sizes.back() = statistics_floats;
  return dense_array("attention", float32, device(), sizes);
}

void attend(Arrays inputs, const Array& result, const Array* statistics, const AttentionKind& kind) {
  Heads heads(inputs, result, kind);
  heads.join_sharing_heads();
  const Tiling tiling = heads.tiling_for(Role::forward);
  const int64_t blocks = heads.count() * divide_up(rows_of(heads[Heads::query]), tiling.own_rows());
  const int64_t tiles = divide_up(rows_of(inputs[1]), tiling.span);
  const int64_t tiles_per_part = std::max<int64_t>(2, divide_up(tiles, std::max<int64_t>(1, enough_blocks / blocks)));
  // The second kernel takes about as long as four tiles.
  if (statistics == nullptr && !kind.causal && tiles_per_part + 4 < tiles) {
    return attend_in_parts(heads, tiling, tiles_per_part * tiling.span);
  }
  heads.run(Role::forward, tiling, {statistics == nullptr ? nullptr : statistics->data});
}

void attend_backward(const Array& grad, Arrays inputs, const Array& result, const Array& statistics, Arrays outputs,
                     const AttentionKind& kind) {
  Heads heads(inputs, result, kind);
  heads.set(Heads::grad, grad);
  for (const int i : {0, 1, 2}) heads.set(static_cast<Heads::Operand>(Heads::query_grad + i), outputs[i]);
  const Storage completed(statistics.bytes(), device());
  for (const Role role : {Role::query_gradient, Role::key_gradient}) {
    heads.run(role, heads.tiling_for(role), {statistics.data, completed.data()});
  }
}

BRIM_AT_STARTUP {
  kernels::can_attend.set(device(), can_attend);
  kernels::attention.set(device(), [](Arrays inputs, const Array& result, const AttentionKind& kind) {
    attend(inputs, result, nullptr, kind);
  });
  kernels::attention_gradient.set(device(), attend_forward_and_backward);
}

}  // namespace brim::detail::cuda
