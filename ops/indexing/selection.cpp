#include "brim/ops/indexing/selection.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/indexing.h"
#include "brim/ops/indexing/put_slices.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail {
namespace {

/// How many axes of the indexed tensor an item uses up.
int axes_used(const Index& index) {
  if (const auto* tensor = std::get_if<Tensor>(&index.item)) return tensor->dtype() == bool_ ? tensor->ndim() : 1;
  return std::holds_alternative<Dim>(index.item) || std::holds_alternative<Slice>(index.item) ? 1 : 0;
}

/// An integer, or a tensor that is one and can be read at no cost.
std::optional<Dim> as_position(const Index& index) {
  if (const auto* position = std::get_if<Dim>(&index.item)) return *position;
  const auto* tensor = std::get_if<Tensor>(&index.item);
  if (tensor == nullptr || tensor->ndim() > 0 || !is_signed_integer(tensor->dtype())) return {};
  if (!is_constant(*tensor) || !tensor->device().is_cpu()) return {};
  return tensor->item<int64_t>();
}

}  // namespace

Selection::Selection(const Tensor& x, const std::vector<Index>& indices) : rank_(x.ndim()) {
  int used = 0;
  int ellipses = 0;
  for (const Index& index : indices) {
    used += axes_used(index);
    ellipses += std::holds_alternative<Ellipsis>(index.item) ? 1 : 0;
  }
  check<IndexError>(ellipses <= 1, "index: there are {} ellipses, and at most one is allowed", ellipses);
  check<IndexError>(used <= rank_, "index: {} axes are indexed, and shape {} has only {}", used, array_of(x).sizes,
                    rank_);

  int axis = 0;
  int runs = 0;  // of neighbouring tensors and integers
  bool in_run = false;
  for (const Index& index : indices) {
    const bool picks = std::holds_alternative<Dim>(index.item) || std::holds_alternative<Tensor>(index.item);
    if (picks && !in_run && ++runs == 1) result_axis_ = static_cast<int>(kept_.size());
    in_run = picks;
    if (const std::optional<Dim> position = as_position(index)) {
      cuts_.push_back({axis, {position}, true});
    } else if (const auto* slice = std::get_if<Slice>(&index.item)) {
      if (slice->start || slice->stop || slice->step != 1) cuts_.push_back({axis, *slice});
      kept_.push_back(axis);
    } else if (const auto* tensor = std::get_if<Tensor>(&index.item)) {
      add_tensor(x, *tensor, axis);
    } else if (std::holds_alternative<NewAxis>(index.item)) {
      kept_.push_back(new_axis);
    } else {
      for (int i = used; i < rank_; ++i) kept_.push_back(axis++);
    }
    axis += axes_used(index);
  }
  while (axis < rank_) kept_.push_back(axis++);

  // NumPy's rule: the tensors' axes stand where the tensors did, or first if anything stood between them.
  if (runs > 1) result_axis_ = 0;
  if (runs == 1 && has_tensors()) first_axis_ = lookups_[0].axis;
}

void Selection::add_tensor(const Tensor& x, const Tensor& tensor, int axis) {
  check<IndexError>(!is_inexact(tensor.dtype()), "index: a tensor that indexes must hold integers or bools, not {}",
                    tensor.dtype());
  const bool is_mask = tensor.dtype() == bool_;
  for (int i = 0; is_mask && i < tensor.ndim(); ++i) {
    check<IndexError>(is_same_size(tensor.size(i), x.size(axis + i)),
                      "index: a mask of shape {} does not match shape {} on axis {}", array_of(tensor).sizes,
                      array_of(x).sizes, axis + i);
  }
  lookups_.push_back({tensor, axis, is_mask ? tensor.ndim() : 1});
}

Tensor Selection::apply(const Cut& cut, const Tensor& x) {
  if (cut.is_position) return slice_at(x, cut.axis, *cut.slice.start);
  return slice(x, cut.axis, cut.slice.start, cut.slice.stop, cut.slice.step);
}

Tensor Selection::narrow(const Tensor& x) const {
  Tensor part = x.value();
  for (const Cut& cut : cuts_) part = apply(cut, part);
  return part;
}

Tensor Selection::widen(const Tensor& x, const Tensor& part) const {
  Tensors stages{x};
  for (size_t i = 1; i < cuts_.size(); ++i) stages.push_back(apply(cuts_[i - 1], stages.back()));
  Tensor result = part;
  for (size_t i = cuts_.size(); i-- > 0;) {
    const auto& [axis, slice, is_position] = cuts_[i];
    result = is_position ? update_slice_at(stages[i], result, axis, *slice.start)
                         : update_slice(stages[i], result, axis, slice.start, slice.stop, slice.step);
  }
  return result;
}

Tensor Selection::only_mask() const {
  return lookups_.size() == 1 && lookups_[0].tensor.dtype() == bool_ ? lookups_[0].tensor : Tensor();
}

int Selection::indexed_count() const {
  int count = 0;
  for (const Lookup& lookup : lookups_) count += lookup.axis_count;
  return count;
}

Ints Selection::order() const {
  Ints order = axis_range(0, rank_);
  int64_t* next = order.begin() + first_axis_;
  for (const Lookup& lookup : lookups_) {
    int64_t* first = order.begin() + lookup.axis;
    next = std::rotate(next, first, first + lookup.axis_count);
  }
  return order;
}

Tensor Selection::positions(const Tensor& narrowed) const {
  const bool stays = lookups_.size() == 1 && lookups_[0].axis == first_axis_;
  Tensor total;
  for (const auto& [tensor, axis, axis_count] : lookups_) {
    Dim size = 1;
    for (int i = 0; i < axis_count; ++i) size *= narrowed.size(axis + i);
    const bool is_mask = tensor.dtype() == bool_;
    Tensor term = (is_mask ? flatnonzero(tensor) : tensor).to(narrowed.device());
    if (!is_mask && !stays) term = checked_positions(term, axis, size);
    if (!total.defined()) {
      total = term;
      continue;
    }
    try {
      broadcast_sizes("index", array_of(total).sizes, array_of(term).sizes);
    } catch (const ValueError& error) {
      throw IndexError(error.what());
    }
    total = total * size + term;
  }
  return total;
}

Shape Selection::result_shape(const Tensor& narrowed, const Shape& looked_up) const {
  Shape shape;
  for (const int64_t axis : kept_) shape.push_back(axis == new_axis ? Dim(1) : narrowed.size(axis));
  for (size_t i = 0; i < looked_up.size(); ++i) shape.insert_at(result_axis_ + i, looked_up[i]);
  return shape;
}

}  // namespace brim::detail
