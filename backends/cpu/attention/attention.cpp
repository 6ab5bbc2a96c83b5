#include <numeric>

#include "brim/backends/cpu/attention/head.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// Where the matrix of `x` starts for head number `head` of `output`, in elements.
int64_t offset_of(const Array& x, const Array& output, int64_t head) {
  int64_t offset = 0;
  for (int axis = output.rank() - 3, own = x.rank() - 3; own >= 0; --axis, --own) {
    const int64_t size = output.sizes[axis];
    offset += head % size / (size / x.sizes[own]) * x.strides[own];
    head /= size;
  }
  return offset;
}

/// The size of an axis that is counted from the end, and may be missing.
int64_t size_of(const Array& x, int axis) { return x.rank() + axis < 0 ? 1 : x.sizes[x.rank() + axis]; }
int64_t stride_of(const Array& x, int axis) { return size_of(x, axis) == 1 ? 0 : x.strides[x.rank() + axis]; }

/// With size 1 on the axes that it is broadcast along, so that a copy of it stays small.
Array without_repeats(Array x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides[axis] == 0) x.sizes[axis] = 1;
  }
  return x;
}

void attention(Arrays inputs, const Array& output, float scale, bool causal) {
  const Array& key = inputs[1];
  const Array& value = inputs[2];
  // In decoding, the heads that share their keys count as the queries of one head, which reads those keys once.
  const int64_t group =
      size_of(output, -2) == 1 && !causal ? size_of(output, -3) / std::lcm(size_of(key, -3), size_of(value, -3)) : 1;
  const int query_axis = group > 1 ? -3 : -2;
  const AttentionHead common{.queries = size_of(output, -2) * group,
                             .keys = size_of(key, -2),
                             .key_size = key.sizes.back(),
                             .value_size = value.sizes.back(),
                             .scale = scale,
                             .causal = causal};
  std::optional<StagedInput> staged;
  if (inputs.size() == 4) {
    const Array rows = without_repeats(inputs[3]);
    staged.emplace(rows, rows.dtype == bool_ ? bool_ : float32, axis_range(0, rows.rank()));
  }
  const Array* mask = staged ? &**staged : nullptr;

  const int64_t heads = output.count() / (common.queries * common.value_size);
  const int64_t threads = get_num_threads();
  // Whole heads gather their keys only once, so a head is split only where threads would otherwise wait.
  const int64_t parts = heads >= 8 * threads
                            ? 1
                            : std::min(threads / std::gcd(heads, threads), divide_up(common.queries, queries_per_part));
  const int64_t work = divide_up(common.queries, 8 * parts) * common.keys * (common.key_size + common.value_size);
  parallel_for(heads * parts, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const auto start = [&](const Array& x) {
        return x.data + offset_of(x, output, task / parts * group) * item_size(x.dtype);
      };
      const auto matrix = [&](const Array& x, int axis) {
        return Matrix{reinterpret_cast<float*>(start(x)), stride_of(x, axis), x.strides.back()};
      };
      AttentionHead head = common;
      head.query = matrix(inputs[0], query_axis);
      head.key = matrix(key, -2);
      head.value = matrix(value, -2);
      head.out = matrix(output, query_axis);
      if (mask != nullptr)
        head.mask = {start(*mask), stride_of(*mask, query_axis), stride_of(*mask, -1), mask->dtype == bool_};
      attend(head, task % parts, parts);
    }
  });
}

}  // namespace

BRIM_AT_STARTUP { kernels::attention.set(Device(), attention); }

}  // namespace brim::detail::cpu
