#include "brim/ops/neural/attention.h"

#include <cmath>
#include <limits>

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/arrange.h"
#include "brim/ops/autocast.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/matmul.h"
#include "brim/ops/random.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/softmax.h"

namespace brim::detail {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

/// A product that an autocast scope leaves alone.
Tensor product(const Tensor& a, const Tensor& b) {
  const Autocast off(std::nullopt);
  return matmul(a, b);
}

Tensor widened(const Tensor& x) { return x.astype(compute_dtype(x.dtype())); }

/// Keys or values in the dtype of the arithmetic, with a head for each of `like`.
Tensor per_head(const Tensor& x, const Tensor& like, const AttentionForm& form) {
  return form.grouped ? repeat(widened(x), like.size(-3) / x.size(-3), -3) : widened(x);
}

/// The gradient of `per_head(x)`.
Tensor sum_of_groups(const Tensor& grad, const Tensor& x, const AttentionForm& form) {
  if (!form.grouped) return grad;
  Shape shape = grad.shape();
  shape[grad.ndim() - 3] /= x.size(-3);
  shape.insert_at(grad.ndim() - 3, x.size(-3));
  return sum(reshape(grad, shape), -3);
}

Tensor scaled(const Tensor& x, const AttentionForm& form) {
  if (!form.over_root_size) return x * form.scale;
  return x * (form.scale * rsqrt(x.size(-1).to_tensor().astype(x.dtype())));
}

bool hides_keys(const Tensor& mask, const AttentionForm& form) { return mask.defined() || form.causal; }

/// For a product in which some rows of `x` have a weight of 0, and must have no effect whatever they hold.
Tensor finite_part(const Tensor& x) { return where(isfinite(x), x, 0); }
/// The rest: infinities and NaNs among zeros.
Tensor wild_part(const Tensor& x) { return where(isfinite(x), 0, x.detach()); }

/// `keys` come from `per_head`. `first` is the position of the first query.
Tensor weights_of(const Tensor& query, const Tensor& keys, const Tensor& mask, const AttentionForm& form,
                  int64_t first = 0) {
  const Tensor queries = scaled(widened(query), form);
  // The gradient of the product would multiply a hidden key by 0.
  Tensor scores = hides_keys(mask, form) && is_grad_enabled()
                      ? product(queries, transposed(finite_part(keys))) + transposed(sum(wild_part(keys) * 0, -1, true))
                      : product(queries, transposed(keys));
  Tensor is_seen = mask;
  if (mask.defined() && mask.dtype() != bool_) {
    const Tensor bias = mask.astype(scores.dtype());
    scores = scores + bias;
    is_seen = bias != -infinity;
  }
  if (form.causal) {
    const Tensor rows = arange(first, first + query.size(-2), 1, int64, query.device());
    const Tensor is_past = arange(keys.size(-2), int64, query.device()) <= expand_dims(rows, 1);
    is_seen = mask.defined() ? is_seen & is_past : is_past;
  }
  if (is_seen.defined()) scores = where(is_seen, scores, -infinity);
  if (!mask.defined()) return softmax(scores);
  return where(all(scores == -infinity, -1, true), 0, softmax(scores));
}

/// The numbers are counted query by query, so a block of queries can find its own.
Tensor dropped(const Tensor& weights, const Tensor& draw, const AttentionForm& form, int64_t first) {
  if (!draw.defined()) return weights;
  const Tensor by_query = moveaxis(weights, -2, 0);
  const int64_t skip = first == 0 ? 0 : array_of(weights).count() / array_of(by_query).sizes[0] * first;
  return drop(weights, moveaxis(numbers_of(draw, by_query.shape(), skip), 0, -2), form.dropout);
}

/// `values` come from `per_head`. One that is not finite reaches only the queries that give it weight.
Tensor weighted_values(const Tensor& weights, const Tensor& values, const Tensor& mask, const AttentionForm& form) {
  if (!hides_keys(mask, form)) return product(weights, values);
  const Tensor wild = wild_part(values);
  const Tensor is_reached = product(weights.detach(), any(wild, -1, true).astype(weights.dtype())) > 0;
  return product(weights, finite_part(values)) + where(is_reached, sum(wild, -2, true), 0);
}

/// Of the query, the key, the value and the scores, as far as `needs` asks. `first` is the first query's position.
Tensors gradients_of(const Tensor& given, const AttentionInputs& inputs, const AttentionForm& form,
                     std::array<bool, 4> needs, int64_t first = 0) {
  const auto& [query, key, value, mask, draw] = inputs;
  const Tensor keys = per_head(key, query, form);
  const Tensor weights = weights_of(query, keys, mask, form, first);
  const Tensor grad = widened(given);
  Tensors grads(4);
  if (needs[2]) grads[2] = sum_of_groups(product(transposed(dropped(weights, draw, form, first)), grad), value, form);
  if (!needs[0] && !needs[1] && !needs[3]) return grads;

  // Hidden keys and values, and queries that see nothing, meet weights of 0.
  const bool hides = hides_keys(mask, form);
  const auto weighted = [&](const Tensor& x) { return hides ? masked_multiply(weights, x) : weights * x; };
  const auto usable = [&](const Tensor& x) { return hides ? finite_part(x) : x; };
  Tensor of_weights = product(grad, transposed(per_head(value, query, form)));
  if (draw.defined()) of_weights = of_weights * dropped(ones_like(weights), draw, form, first);
  grads[3] = weighted(of_weights - sum(weighted(of_weights), -1, true));
  if (needs[0]) grads[0] = scaled(product(grads[3], usable(keys)), form);
  if (needs[1]) {
    grads[1] = sum_of_groups(product(transposed(grads[3]), scaled(usable(widened(query)), form)), key, form);
  }
  return grads;
}

/// How many queries make a block. Dropout needs a multiple of 4, also of half a block.
int64_t queries_per_block(const Array& result, int64_t keys) {
  const int64_t heads = element_count("attention", Ints(result.sizes.begin(), result.sizes.end() - 2));
  // So many exist at once. With fewer, a GPU would wait for launches.
  const int64_t scores_per_block = int64_t{1} << (result.device.is_cpu() ? 22U : 25U);
  return 8 * std::max<int64_t>(1, scores_per_block / 8 / std::max<int64_t>(1, heads) / std::max<int64_t>(1, keys));
}

Tensor rows_of_mask(const Tensor& mask, int64_t first, int64_t count) {
  return mask.defined() && mask.ndim() >= 2 && mask.size(-2) > 1 ? slice(mask, -2, first, first + count) : mask;
}

/// `total + part`. A plan would fuse a chain of plain sums, and keep every part until the last.
Tensor accumulated(const Tensor& total, const Tensor& part) {
  Shape shape = Ints(total.ndim(), 1);
  shape[total.ndim() - 2] = total.size(-2);
  return scatter_add(total, reshape(arange(total.size(-2), int64, total.device()), shape), part, -2);
}

/// An operator's inputs are the query, the key, the value, and whichever there is of the mask and the draw.
Tensors listed(const AttentionInputs& inputs) {
  Tensors list{inputs.query, inputs.key, inputs.value, inputs.mask, inputs.draw};
  std::erase_if(list, [](const Tensor& x) { return !x.defined(); });
  return list;
}

bool has_mask(size_t inputs, const AttentionForm& form) { return inputs > (form.dropout > 0 ? 4 : 3); }

AttentionInputs named(std::span<const Tensor> list, const AttentionForm& form) {
  return {list[0], list[1], list[2], has_mask(list.size(), form) ? list[3] : Tensor(),
          form.dropout > 0 ? list.back() : Tensor()};
}

struct Attention {
  static constexpr std::string_view name = "attention";
  static constexpr Traits traits{.min_inputs = 3, .max_inputs = 5, .keeps = Keeps::inputs, .broadcasts = true};

  AttentionForm form;

  Attributes attributes() {
    return {{"scale", &form.scale},
            {"over_root_size", &form.over_root_size},
            {"causal", &form.causal},
            {"grouped", &form.grouped},
            {"dropout", &form.dropout}};
  }

  /// The axes before the last two. Grouped heads count as one, which broadcasts.
  Ints batch_of(const Array& x, const Array& query) const {
    Ints batch(x.sizes.begin(), x.sizes.end() - 2);
    if (!form.grouped || &x == &query) return batch;
    const int64_t groups = std::exchange(batch.back(), 1);
    const int64_t heads = query.sizes[query.rank() - 3];
    check(groups == any_size || heads == any_size || (groups > 0 && heads % groups == 0),
          "attention: {} heads of keys or values cannot be shared evenly by {} heads of queries", groups, heads);
    return batch;
  }

  Outputs infer(Arrays inputs) const {
    const Array& query = inputs[0];
    const Array& key = inputs[1];
    const Array& value = inputs[2];
    check<TypeError>(is_floating(query.dtype) && key.dtype == query.dtype && value.dtype == query.dtype,
                     "attention: query, key and value are {}, {} and {}, and must have one floating dtype", query.dtype,
                     key.dtype, value.dtype);
    const auto require = [&](bool condition, std::string_view rule) {
      check(condition, "attention: query, key and value have shapes {}, {} and {}, and {}", query.sizes, key.sizes,
            value.sizes, rule);
    };
    require(std::min({query.rank(), key.rank(), value.rank()}) >= (form.grouped ? 3 : 2),
            form.grouped ? "each must be (..., heads, length, size)" : "each must be (..., length, size)");
    const int64_t keys = key.sizes[key.rank() - 2];
    require(sizes_agree(query.sizes.back(), key.sizes.back()), "a query must have the size of a key");
    require(sizes_agree(keys, value.sizes[value.rank() - 2]), "there must be a value for each key");
    check(std::isfinite(form.scale), "attention: scale {} must be finite", form.scale);
    check(form.dropout >= 0 && form.dropout <= 1, "attention: dropout must be between 0 and 1, but is {}",
          form.dropout);
    const Array& last = inputs[inputs.size() - 1];
    check(form.dropout > 0 ? last.dtype == int64 && sizes_agree(last.sizes, {2}) : inputs.size() < 5,
          "attention: with dropout, and only then, the last input is the generator's state");

    const Ints batches[] = {batch_of(query, query), batch_of(key, query), batch_of(value, query)};
    Ints sizes;
    try {
      for (const Ints& batch : batches) sizes = broadcast_sizes(name, sizes, batch);
    } catch (const ValueError&) {
      require(false, "their leading axes must broadcast; for fewer heads of keys than of queries, set enable_gqa");
    }
    sizes.push_back(query.sizes[query.rank() - 2]);
    sizes.push_back(keys);
    if (has_mask(inputs.size(), form)) {
      const Array& mask = inputs[3];
      check<TypeError>(mask.dtype == bool_ || is_floating(mask.dtype),
                       "attention: the mask is {}, and must be bool or floating", mask.dtype);
      check(broadcasts_to(mask.sizes, sizes), "attention: the mask has shape {}, and must broadcast to {}", mask.sizes,
            sizes);
    }
    sizes.back() = value.sizes.back();

    // Heads that were views of one row end up side by side again, so joining them costs nothing.
    const int rank = static_cast<int>(sizes.size());
    Ints order = rank == query.rank() ? memory_order(query) : axis_range(0, rank);
    std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return axis != rank - 1; });
    return {dense_array(name, query.dtype, query.device, sizes, order)};
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Array result = infer(arrays_of(inputs))[0];
    if (result.count() == 0 || inputs[1].size(-2) == 0) return {};
    AttentionInputs x = named(inputs, form);
    const std::optional<DType> dtype = kernel_dtype(array_of(x.query), result);
    if (!dtype) return Tensors{in_blocks(x, result)};
    if (dtype == result.dtype) return {};
    for (Tensor* each : {&x.query, &x.key, &x.value}) *each = widened(*each);
    return Tensors{attention(x, form).astype(result.dtype)};
  }

  /// Nothing if the device has no kernel for this call.
  std::optional<DType> kernel_dtype(const Array& query, const Array& result) const {
    // A kernel draws for each head of the result, where the values alone may be why there are several.
    const bool shares_draws = form.dropout > 0 && batch_of(query, query) != batch_of(result, result);
    if (!kernels::can_attend.has(query.device) || query.sizes.back() == 0 || shares_draws) return {};
    const int64_t size = std::max(query.sizes.back(), result.sizes.back());
    for (const DType dtype : {query.dtype, compute_dtype(query.dtype)}) {
      if (kernels::can_attend[query.device](dtype, size, form.dropout > 0)) return dtype;
    }
    return {};
  }

  Tensor in_blocks(const AttentionInputs& inputs, const Array& result) const {
    const auto& [query, key, value, mask, draw] = inputs;
    const int64_t length = query.size(-2);
    const int64_t step = queries_per_block(result, key.size(-2));
    const Tensor keys = per_head(key, query, form);
    const Tensor values = per_head(value, query, form);
    Tensors blocks;
    for (int64_t first = 0; first < length; first += step) {
      const Tensor queries = slice(query, -2, first, first + step);
      const Tensor weights = weights_of(queries, keys, rows_of_mask(mask, first, step), form, first);
      blocks.push_back(weighted_values(dropped(weights, draw, form, first), values, mask, form));
    }
    return (blocks.size() == 1 ? blocks[0] : concatenate(blocks, -2)).astype(result.dtype);
  }

  void run(Arrays inputs, Arrays outputs) const {
    if (outputs[0].count() == 0) return;
    if (inputs[1].count() == 0) return fill_array(outputs[0], 0);
    kernels::attention[outputs[0].device](inputs, outputs[0], kind_for(inputs[0]));
  }

  AttentionKind kind_for(const Array& query) const {
    const auto size = static_cast<double>(query.sizes.back());
    return {form.over_root_size ? form.scale / std::sqrt(size) : form.scale, form.causal, form.dropout};
  }

  Capabilities capabilities(Arrays inputs) const {
    const bool is_empty = inputs[1].count() == 0 || infer(inputs)[0].count() == 0;
    return is_empty ? Capabilities() : Capabilities{.attention = kind_for(inputs[0])};
  }

  Tensors gradient(const Backward& b) const;
};

/// Takes the gradient of the result and then the inputs, and gives the gradients of the query, the key and the value.
/// It is an operator because it goes through the queries in blocks, whose count a trace does not know.
struct AttentionGradient {
  static constexpr std::string_view name = "attention_gradient";
  static constexpr Traits traits{.min_inputs = 4, .max_inputs = 6, .has_gradient = false};

  Attention forward;

  Attributes attributes() { return forward.attributes(); }

  Outputs infer(Arrays inputs) const {
    const Arrays::List others(inputs.begin() + 1, inputs.end());
    const Array result = forward.infer(others)[0];
    const auto agree = [](int64_t a, int64_t b) { return sizes_agree(a, b); };
    check(inputs[0].dtype == result.dtype && std::ranges::equal(inputs[0].sizes, result.sizes, agree),
          "{}: the gradient is {}, and the result {}", name, inputs[0], result);
    Outputs outputs;
    for (const int i : {1, 2, 3}) outputs.push_back(dense_like(name, inputs[i], result.dtype, inputs[i].sizes));
    return outputs;
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensor& grad = inputs[0];
    const auto is_empty = [](const Tensor& x) { return x.numel() == 0; };
    const std::optional<DType> dtype = forward.kernel_dtype(array_of(inputs[1]), array_of(grad));
    if (!dtype || std::ranges::any_of(inputs, is_empty)) return in_blocks(inputs);
    const auto for_each_head = [&](int i) {
      Ints sizes = grad.sizes();
      std::copy_n(array_of(inputs[i]).sizes.end() - 2, 2, sizes.end() - 2);
      return sizes;
    };
    const auto suits_kernel = [&](int i) {
      Ints sizes = for_each_head(i);
      const bool may_share = i > 1 && is_half(*dtype) && grad.ndim() >= 3 && inputs[2].ndim() == grad.ndim();
      if (may_share) sizes[grad.ndim() - 3] = inputs[2].size(-3);
      return sizes == inputs[i].sizes();
    };
    if (grad.dtype() == dtype && std::ranges::all_of(std::array{1, 2, 3}, suits_kernel)) return {};
    // Each head gets its own gradient, and those are summed before they are rounded.
    Tensors whole(inputs.begin(), inputs.end());
    whole[0] = widened(grad);
    for (const int i : {1, 2, 3}) {
      whole[i] =
          broadcast_to(i == 1 ? widened(inputs[i]) : per_head(inputs[i], inputs[1], forward.form), for_each_head(i));
    }
    Tensors grads = call_all(*this, whole);
    for (const int i : {1, 2}) grads[i] = sum_of_groups(grads[i], inputs[i + 1], forward.form);
    return like_inputs(std::move(grads), inputs);
  }

  void run(Arrays inputs, Arrays outputs) const {
    kernels::attention_gradient[inputs[0].device](inputs[0], Arrays::List(inputs.begin() + 1, inputs.end()), outputs,
                                                  forward.kind_for(inputs[1]));
  }

  Capabilities capabilities(Arrays inputs) const { return {.attention_gradient = forward.kind_for(inputs[1])}; }

  static Tensors like_inputs(Tensors grads, std::span<const Tensor> inputs) {
    for (const int i : {0, 1, 2}) grads[i] = sum_to(grads[i], inputs[i + 1].shape()).astype(inputs[1].dtype());
    return grads;
  }

  Tensors in_blocks(std::span<const Tensor> inputs) const {
    const AttentionInputs x = named(inputs.subspan(1), forward.form);
    const int64_t length = inputs[1].size(-2);
    // With the blocks of the forward pass, a plan would keep their scores to save computing them again.
    const int64_t step = queries_per_block(array_of(inputs[0]), inputs[2].size(-2)) / 2;
    Tensors of_queries;
    Tensors grads(3);
    for (int64_t first = 0; first < std::max<int64_t>(length, 1); first += step) {
      const auto rows = [&](const Tensor& all) { return step < length ? slice(all, -2, first, first + step) : all; };
      const AttentionInputs block{rows(x.query), x.key, x.value, rows_of_mask(x.mask, first, step), x.draw};
      const Tensors parts = gradients_of(rows(inputs[0]), block, forward.form, {true, true, true}, first);
      of_queries.push_back(parts[0]);
      for (const int i : {1, 2}) grads[i] = first == 0 ? parts[i] : accumulated(grads[i], parts[i]);
    }
    grads[0] = of_queries.size() == 1 ? of_queries[0] : concatenate(of_queries, -2);
    return like_inputs(std::move(grads), inputs);
  }
};

Tensors Attention::gradient(const Backward& b) const {
  Tensors inputs{b.grad()};
  for (int i = 0; i < b.input_count(); ++i) inputs.push_back(b.input(i));
  // A higher derivative, and a mask's gradient, need all the scores anyway.
  Tensors grads = is_grad_enabled() || b.needs(3) ? gradients_of(b.grad(), named(std::span(inputs).subspan(1), form),
                                                                 form, {b.needs(0), b.needs(1), b.needs(2), b.needs(3)})
                                                  : call_all(AttentionGradient{*this}, inputs);
  grads.resize(b.input_count());
  for (int i = 0; i < std::ssize(grads); ++i) {
    if (!b.needs(i)) grads[i] = Tensor();
  }
  return grads;
}

BRIM_AT_STARTUP { register_ops<Attention, AttentionGradient>(); }

}  // namespace

Tensor attention(const AttentionInputs& inputs, const AttentionForm& form) {
  return call_all(Attention{form}, listed(inputs))[0];
}

std::pair<Tensor, Tensor> attention_and_weights(const AttentionInputs& inputs, const AttentionForm& form) {
  const auto& [query, key, value, mask, draw] = inputs;
  Attention{form}.infer(arrays_of(listed(inputs)));
  const Tensor weights = dropped(weights_of(query, per_head(key, query, form), mask, form), draw, form, 0);
  return {weighted_values(weights, per_head(value, weights, form), mask, form).astype(value.dtype()), weights};
}

Tensor additive_mask(const Tensor& mask, DType dtype) {
  return (mask.dtype() == bool_ ? where(mask, 0.0, -infinity) : mask).astype(dtype);
}

}  // namespace brim::detail
