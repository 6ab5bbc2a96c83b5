// The rules of `vmap`: how each family of operators takes a batch in one call.

#include "brim/graph/transforms/batching.h"

#include "brim/graph/control.h"
#include "brim/graph/control/operators.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/shape.h"

namespace brim::detail {
namespace {

using Rule = std::optional<Tensors> (*)(BatchedCall& call, Op& op);

template <class T>
T* find_attribute(Op& op, std::string_view name) {
  for (const Attribute& attribute : op.attributes()) {
    if (attribute.name == name && std::holds_alternative<T*>(attribute.member)) return std::get<T*>(attribute.member);
  }
  return nullptr;
}

/// Gives each sample of the first `count` inputs at least `rank` axes, and as many as the others have, so that they
/// broadcast as before. With `spreads`, those that have no batch get one.
void line_up(BatchedCall& call, bool spreads, size_t count, int rank = 0) {
  const auto sample_rank = [&](size_t i) { return call.inputs[i].ndim() - (call.is_batched[i] ? 1 : 0); };
  for (size_t i = 0; i < count; ++i) rank = std::max(rank, sample_rank(i));
  for (size_t i = 0; i < count; ++i) {
    if (!call.is_batched[i] && !spreads) continue;
    const Tensor x = call.is_batched[i] ? call.inputs[i] : for_each_sample(call.inputs[i], call.batch);
    call.inputs[i] = expand_dims(x, axis_range(1, 1 + rank - sample_rank(i)));
  }
}

std::optional<Tensors> broadcasting(BatchedCall& call, Op& op) {
  line_up(call, false, call.inputs.size());
  return invoke(op, call.inputs);
}

/// For an operator that takes any leading axes, and names those that it works on.
std::optional<Tensors> along_axes(BatchedCall& call, Op& op) {
  const auto shift = [](int64_t& axis) { axis += axis >= 0 ? 1 : 0; };
  if (auto* axis = find_attribute<int64_t>(op, "axis")) shift(*axis);
  if (Ints* axes = find_attribute<Ints>(op, "axes")) {
    std::ranges::for_each(*axes, shift);
    if (op.name() == "transpose") axes->insert_at(0, 0);
  }
  // The last input of an attention with dropout is the generator's state.
  const double* dropout = find_attribute<double>(op, "dropout");
  line_up(call, true, call.inputs.size() - (dropout != nullptr && *dropout > 0 ? 1 : 0));
  return invoke(op, call.inputs);
}

/// Its results are shaped as its inputs 1 to 3 were before they were lined up.
std::optional<Tensors> attention_gradient(BatchedCall& call, Op& op) {
  Ints ranks;
  for (const int i : {1, 2, 3}) ranks.push_back(call.inputs[i].ndim() + (call.is_batched[i] ? 0 : 1));
  Tensors results = along_axes(call, op).value_or(Tensors());
  for (size_t i = 0; i < results.size(); ++i) {
    while (results[i].ndim() > ranks[i]) results[i] = squeeze(results[i], 1);
  }
  return results;
}

std::optional<Tensors> to_shape(BatchedCall& call, Op& op) {
  Shape& shape = *find_attribute<Shape>(op, "shape");
  const Shape wanted = shape;
  if (op.name() == "broadcast_to") line_up(call, false, 1, static_cast<int>(shape.size()));
  while (op.name() == "sum_to" && std::ssize(shape) + 1 < call.inputs[0].ndim()) shape.insert_at(0, 1);
  shape.insert_at(0, call.batch);
  const Tensor result = invoke(op, call.inputs)[0];
  return Tensors{squeeze(result, axis_range(1, static_cast<int>(shape.size() - wanted.size())))};
}

std::optional<Tensors> padding(BatchedCall& call, Op& op) {
  for (const Attribute& attribute : op.attributes()) {
    const auto* numbers = std::get_if<std::vector<Scalar>*>(&attribute.member);
    const auto* lengths = std::get_if<Ints*>(&attribute.member);
    if ((numbers != nullptr && (*numbers)->size() > 2) || (lengths != nullptr && (*lengths)->size() > 2)) return {};
  }
  Shape& widths = *find_attribute<Shape>(op, "widths");
  if (std::ssize(widths) + 2 != 2 * int64_t{call.inputs[0].ndim()}) return {};
  for (int side = 0; side < 2; ++side) widths.insert_at(0, 0);
  if (Shape* shape = find_attribute<Shape>(op, "input_shape")) shape->insert_at(0, call.batch);
  return invoke(op, call.inputs);
}

/// For an operator whose first input has a batch of its own: the two are merged.
std::optional<Tensors> merging(BatchedCall& call, Op& op) {
  const size_t count = op.name() == "max_pool_gradient" ? 2 : 1;
  if (std::ranges::any_of(call.is_batched.begin() + count, call.is_batched.end(), std::identity())) return {};
  line_up(call, true, count);
  const Dim own = call.inputs[0].size(1);
  for (size_t i = 0; i < count; ++i) call.inputs[i] = flatten(call.inputs[i], 0, 1);
  if (Shape* shape = find_attribute<Shape>(op, "input_shape")) (*shape)[0] *= call.batch;
  Tensors results = invoke(op, call.inputs);
  for (Tensor& result : results) {
    Shape shape = result.shape();
    shape[0] = own;
    shape.insert_at(0, call.batch);
    result = reshape(result, shape);
  }
  return results;
}

Rule rule_for(std::string_view name) {
  static const std::pair<Rule, std::vector<std::string_view>> families[] = {
      {broadcasting, {"astype", "detach", "full_like", "matmul", "to_device"}},
      {along_axes,
       {"argmax", "argmin", "attention",   "scale_shift",     "centered_sums", "cholesky",  "concatenate", "cumprod",
        "cumsum", "eigh",   "fft",         "log_softmax",     "max",           "middle",    "min",         "normalize",
        "prod",   "qr",     "scatter_add", "searchsorted",    "slice",         "slogdet",   "softmax",     "solve",
        "sort",   "sum",    "svd",         "take_along_axis", "topk_indices",  "transpose", "update_slice"}},
      {attention_gradient, {"attention_gradient"}},
      {to_shape, {"broadcast_to", "reshape", "sum_to", "uniform"}},
      {padding, {"pad", "pad_gradient"}},
      {merging,
       {"adaptive_avg_pool", "adaptive_avg_pool_gradient", "avg_pool", "avg_pool_gradient", "conv_transpose",
        "convolution", "max_pool", "max_pool_gradient", "resize", "resize_gradient"}}};
  if (find_elementwise(name) != nullptr) return broadcasting;
  for (const auto& [rule, names] : families) {
    if (std::ranges::count(names, name) > 0) return rule;
  }
  return nullptr;
}

}  // namespace

Tensor for_each_sample(const Tensor& x, const Dim& batch) {
  Shape shape = x.shape();
  shape.insert_at(0, batch);
  return broadcast_to(x, shape);
}

Tensors call_batched(BatchedCall call) {
  if (const Rule rule = rule_for(call.op.name())) {
    if (std::optional<Tensors> results = rule(call, *call.op.clone())) return std::move(*results);
  }
  Tensors sequences;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.is_batched[i]) sequences.push_back(call.inputs[i]);
  }
  const auto step = [&](const Tensors& rows) {
    Tensors inputs = call.inputs;
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (call.is_batched[i]) inputs[i] = rows[next++];
    }
    return invoke_with_residuals(call.op, inputs);
  };
  return scan_flat(step, {}, sequences, false);
}

}  // namespace brim::detail
