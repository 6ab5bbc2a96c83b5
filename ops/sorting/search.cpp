// Searching sorted lines, and telling elements apart.

#include <bit>

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/index.h"
#include "brim/ops/indexing.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/sort.h"

namespace brim {
namespace {

using namespace detail;

/// An operator, because the count of halvings depends on a size. Both inputs have the same leading axes.
struct SearchSorted {
  static constexpr std::string_view name = "searchsorted";
  static constexpr Traits traits{.min_inputs = 2, .has_gradient = false};
  bool right = false;

  Attributes attributes() { return {{"right", &right}}; }
  static Outputs infer(Arrays inputs) {
    const Array& lines = inputs[0];
    const Array& values = inputs[1];
    check<TypeError>(lines.dtype == values.dtype && !is_complex(lines.dtype),
                     "searchsorted: takes one real dtype, and not {} and {}", lines.dtype, values.dtype);
    const auto leading = [](const Array& x) { return Ints(x.sizes.begin(), x.sizes.end() - 1); };
    check(lines.rank() > 0 && values.rank() > 0 && sizes_agree(leading(lines), leading(values)),
          "searchsorted: shapes {} and {} must have an axis, and differ on the last one alone", lines.sizes,
          values.sizes);
    return {dense_like(name, values, int64, values.sizes)};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    const Tensor& values = inputs[1];
    const int64_t length = inputs[0].size(-1);
    Tensor count = zeros(values.shape(), int64, values.device());
    for (uint64_t step = std::bit_floor(static_cast<uint64_t>(length)); step > 0; step /= 2) {
      const Tensor more = minimum(count + static_cast<int64_t>(step), length);
      const Tensor found = take_along_axis(inputs[0], more - 1, -1);
      const Tensor is_before = right ? (found <= values) | isnan(values) : ~((found >= values) | isnan(found));
      count = where(is_before, more, count);
    }
    return Tensors{count};
  }
};

/// The order of a matrix's rows, by their first column, then their second, and so on.
Tensor order_of_rows(const Tensor& rows) {
  Tensor order = arange(rows.size(0), int64, rows.device());
  for (int64_t column = int64_t{rows.size(1)} - 1; column >= 0; --column) {
    order = take(order, argsort(take(index(rows, {Slice{}, column}), order)));
  }
  return order;
}

BRIM_AT_STARTUP {
  register_ops<SearchSorted>();
  publish_spellings("side", {{"left", Side::left}, {"right", Side::right}});
  const auto search = +[](const Tensor& sorted, const std::optional<Operand>& values, Side side, const Tensor& sorter) {
    if (!values) fail<TypeError>("searchsorted: v must be a tensor, not None");
    return searchsorted(sorted, *values, side, sorter);
  };
  publish(Section::functions, "searchsorted", "a, v, side='left', sorter=None", search,
          "Where each of `v` would go in the sorted last axis of `a`.");
  publish(Section::functions, "unique_all", "x, *, axis=None, equal_nan=False", unique_all,
          "The distinct elements in order, their first positions, each element's place among them, and their counts.")
      .results = "values, indices, inverse_indices, counts";
  publish(Section::functions, "isin", "element, test_elements, *, invert=False", isin,
          "Whether each element is among `test_elements`.");
  publish(Section::functions, "bincount", "x, weights=None, minlength=0", bincount,
          "How often each of 0, 1, ... stands in `x`, or the sum of its weights.");
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Operand& values, Side side, const Tensor& sorter) {
  const DType dtype = (values.is_number() ? promote_weak : promote_types)(sorted.dtype(), values.dtype());
  const Tensor lines = (sorter.defined() ? take_along_axis(sorted, sorter, -1) : sorted).astype(dtype);
  const Tensor wanted = values.to_tensor("searchsorted", dtype).astype(dtype).to(sorted.device());
  const Tensor found = call(SearchSorted{side == Side::right}, {lines, lines.ndim() == 1 ? flatten(wanted) : wanted});
  return reshape(found, wanted.shape());
}

Unique unique_all(const Tensor& x, std::optional<int64_t> axis, bool equal_nan) {
  check<TypeError>(!is_complex(x.dtype()), "unique: the input is {}, and must be real", x.dtype());
  const TracerScope scope(x);
  const Tensor items = axis ? moveaxis(x, normalize_axis("unique", *axis, x.ndim()), 0) : flatten(x);
  const Tensor rows = flatten(expand_dims(items.detach(), -1), 1);
  const Tensor order = axis ? order_of_rows(rows) : argsort(items);
  const Tensor later = take(rows, slice(order, 0, 1));
  const Tensor earlier = take(rows, slice(order, 0, 0, -1));
  const Tensor differs = equal_nan ? (later != earlier) & ~(isnan(later) & isnan(earlier)) : later != earlier;
  const Dim count = items.size(0);
  const Tensor is_first = concatenate({ones({minimum(count, 1)}, bool_, x.device()), any(differs, 1)});

  const Tensor starts = flatnonzero(is_first);
  const Tensor indices = take(order, starts);
  const Tensor places = scatter_add(zeros_like(order), order, cumsum(is_first) - 1, 0);
  const Tensor end = reshape(count.to_tensor(), {1}).to(x.device());
  return {take(axis ? x : items, indices, axis.value_or(0)), indices, axis ? places : reshape(places, x.shape()),
          diff(concatenate({starts, end}))};
}

Tensor unique(const Tensor& x, std::optional<int64_t> axis) { return unique_all(x, axis).values; }

Tensor isin(const Tensor& elements, const Tensor& tests, bool invert) {
  const Tensor known = sort(tests, std::nullopt);
  const Tensor found = (searchsorted(known, elements) < searchsorted(known, elements, Side::right)) & ~isnan(elements);
  return invert ? ~found : found;
}

Tensor bincount(const Tensor& x, const Tensor& weights, const Dim& minlength) {
  check<TypeError>(!is_inexact(x.dtype()), "bincount: the input must be integers, and is {}", x.dtype());
  check(x.ndim() == 1, "bincount: the input must be a vector, and has shape {}", array_of(x).sizes);
  check(!weights.defined() || sizes_agree(array_of(weights).sizes, array_of(x).sizes),
        "bincount: the weights must have the input's shape, {}", array_of(x).sizes);
  const TracerScope scope(x);
  const Tensor bins = checked(x.astype(int64), x.astype(int64) >= 0, "bincount: the input has a negative number");
  const Dim length = maximum(Dim(max(concatenate({bins + 1, zeros({1}, int64, x.device())}))), minlength);
  const Tensor terms = weights.defined() ? weights.astype(sum_dtype(weights.dtype())) : ones({}, int64, x.device());
  const Tensor sums = scatter_add(zeros({length}, terms.dtype(), x.device()), bins, terms, 0);
  return weights.defined() && is_half(weights.dtype()) ? sums.astype(weights.dtype()) : sums;
}

}  // namespace brim
