#include "brim/ops/cpu/attention.h"

#include <numeric>

#include "brim/framework/threads.h"
#include "brim/ops/cpu/attention_head.h"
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

Matrix matrix_of(const Array& x, const Array& output, int64_t head) {
  return {x.as<float>() + offset_of(x, output, head), x.strides[x.rank() - 2], x.strides.back()};
}

/// The mask as bool or float32, with a dense row of all the keys. What was broadcast over other axes stays small.
StagedInput stage_mask(Array mask, int64_t keys) {
  while (mask.rank() < 2) {
    mask.sizes.insert_at(0, 1);
    mask.strides.insert_at(0, 0);
  }
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) mask.sizes[axis] = 1;
  }
  if (mask.sizes.back() == 1) mask.strides.back() = 0;
  mask.sizes.back() = keys;
  return {mask, mask.dtype == bool_ ? bool_ : float32, axis_range(0, mask.rank())};
}

}  // namespace

void attention(Arrays inputs, const Array& output, float scale, bool causal) {
  const Array& key = inputs[1];
  const AttentionHead common{.queries = output.sizes[output.rank() - 2],
                             .keys = key.sizes[key.rank() - 2],
                             .key_size = key.sizes.back(),
                             .value_size = output.sizes.back(),
                             .scale = scale,
                             .causal = causal};
  const int64_t heads = output.count() / (common.queries * common.value_size);
  const int64_t threads = get_num_threads();
  // Whole heads gather their keys only once, so a head is split only where threads would otherwise wait.
  const int64_t parts =
      heads >= 8 * threads ? 1 : std::min(threads / std::gcd(heads, threads), divide_up(common.queries, 64));
  const int64_t work = divide_up(common.queries, 8 * parts) * common.keys * (common.key_size + common.value_size);
  const auto run = [&](const Array* mask) {
    parallel_for(heads * parts, work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t index = task / parts;
        AttentionHead head = common;
        head.query = matrix_of(inputs[0], output, index);
        head.key = matrix_of(key, output, index);
        head.value = matrix_of(inputs[2], output, index);
        head.out = matrix_of(output, output, index);
        if (mask != nullptr) {
          const int rows = mask->rank() - 2;
          head.mask = {mask->data + offset_of(*mask, output, index) * item_size(mask->dtype),
                       mask->sizes[rows] == 1 ? 0 : mask->strides[rows], mask->dtype == bool_};
        }
        attend(head, task % parts, parts);
      }
    });
  };
  inputs.size() == 4 ? run(&*stage_mask(inputs[3], common.keys)) : run(nullptr);
}

}  // namespace brim::detail::cpu
