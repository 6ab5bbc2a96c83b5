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

/// Cuts the arguments of a call into heads.
class Heads {
 public:
  /// So many neighbouring heads count as the queries of one.
  Heads(Arrays inputs, const Array& output, float scale, bool causal, int64_t group = 1,
        std::optional<SpeltSteps> spelt = {})
      : inputs_(inputs),
        output_(output),
        group_(group),
        query_axis_(group > 1 ? -3 : -2),
        common_{.queries = size_of(output, -2) * group,
                .keys = size_of(inputs[1], -2),
                .key_size = inputs[1].sizes.back(),
                .value_size = inputs[2].sizes.back(),
                .scale = scale,
                .causal = causal,
                .spelt = spelt} {
    if (inputs.size() < 4) return;
    const Array rows = without_repeats(inputs[3]);
    mask_.emplace(rows, rows.dtype == bool_ ? bool_ : float32, axis_range(0, rows.rank()));
  }

  int64_t count() const { return output_.count() / (common_.queries * common_.value_size); }
  int64_t max_parts() const { return divide_up(common_.queries, queries_per_part); }
  int64_t work(int64_t parts) const {
    return divide_up(common_.queries, 8 * parts) * common_.keys * (common_.key_size + common_.value_size);
  }

  Matrix matrix(const Array& x, int64_t index, int axis = -2) const {
    return {reinterpret_cast<float*>(start(x, index)), stride_of(x, axis), x.strides.back()};
  }

  AttentionHead operator[](int64_t index) const {
    AttentionHead head = common_;
    head.query = matrix(inputs_[0], index, query_axis_);
    head.key = matrix(inputs_[1], index);
    head.value = matrix(inputs_[2], index);
    head.out = matrix(output_, index, query_axis_);
    if (mask_) {
      const Array& mask = **mask_;
      head.mask = {start(mask, index), stride_of(mask, query_axis_), stride_of(mask, -1), mask.dtype == bool_};
    }
    return head;
  }

 private:
  std::byte* start(const Array& x, int64_t index) const {
    return x.data + offset_of(x, output_, index * group_) * item_size(x.dtype);
  }

  Arrays inputs_;
  const Array& output_;
  int64_t group_;
  int query_axis_;
  AttentionHead common_;
  std::optional<StagedInput> mask_;
};

void attend_all(Arrays inputs, const Array& output, float scale, bool causal, std::optional<SpeltSteps> spelt) {
  // In decoding, the heads that share their keys count as the queries of one head, which reads those keys once.
  const int64_t sharing = size_of(output, -3) / std::lcm(size_of(inputs[1], -3), size_of(inputs[2], -3));
  const Heads heads(inputs, output, scale, causal, size_of(output, -2) == 1 && !causal ? sharing : 1, spelt);
  const int64_t threads = get_num_threads();
  // Whole heads gather their keys only once, so a head is split only where threads would otherwise wait.
  const int64_t parts =
      heads.count() >= 8 * threads ? 1 : std::min(threads / std::gcd(heads.count(), threads), heads.max_parts());
  parallel_for(heads.count() * parts, heads.work(parts), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) attend(heads[task / parts], task % parts, parts);
  });
}

void attention_gradient(const Array& grad, Arrays inputs, Arrays outputs, const AttentionKind& kind) {
  const Heads heads(inputs, grad, static_cast<float>(kind.scale), kind.causal);
  // By the sizes alone, since each part has sums of its own.
  const int64_t parts = std::min(divide_up(8, heads.count()), heads.max_parts());
  std::array<Array, 2> sums{outputs[1], outputs[2]};
  std::array<std::optional<Storage>, 2> storages;
  for (int i = 0; i < 2 && parts > 1; ++i) {
    sums[i] = dense_array("attention", float32, {}, sums[i].sizes);
    sums[i].data = storages[i].emplace(parts * sums[i].bytes(), Device()).data();
  }
  parallel_for(heads.count() * parts, 2 * heads.work(parts), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t index = task / parts;
      HeadGradients grads{heads.matrix(outputs[0], index), heads.matrix(sums[0], index), heads.matrix(sums[1], index)};
      grads.key.data += task % parts * sums[0].count();
      grads.value.data += task % parts * sums[1].count();
      attend_backward(heads[index], grads, task % parts, parts);
    }
  });
  for (int i = 0; i < 2 && parts > 1; ++i) {
    sums[i].strides.insert_at(0, sums[i].count());
    sums[i].sizes.insert_at(0, parts);
    Array total = outputs[1 + i];
    total.sizes.insert_at(0, 1);
    total.strides.insert_at(0, 0);
    Program sum;
    sum.reduce(Opcode::add, sum.load(0, float32));
    run_program(sum, Arrays::List{&sums[i]}, Arrays::List{&total});
  }
}

}  // namespace

void attend_as_spelt(Arrays inputs, const Array& output, const SpeltSteps& steps) {
  attend_all(inputs, output, 1, false, steps);
}

BRIM_AT_STARTUP {
  kernels::can_attend.set(
      Device(), [](DType dtype, int64_t /*size*/, bool has_dropout) { return dtype == float32 && !has_dropout; });
  kernels::attention.set(Device(), [](Arrays inputs, const Array& output, const AttentionKind& kind) {
    attend_all(inputs, output, static_cast<float>(kind.scale), kind.causal, {});
  });
  kernels::attention_gradient.set(Device(), attention_gradient);
}

}  // namespace brim::detail::cpu
