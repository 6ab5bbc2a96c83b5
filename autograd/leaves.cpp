// The cells at which gradients collect.

#include "brim/autograd/tape.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim {

bool Tensor::requires_grad() const { return value().impl().history != nullptr; }

Tensor& Tensor::requires_grad_(bool required) & {
  check<TypeError>(!required || is_inexact(dtype()), "requires_grad: a tensor of {} cannot have a gradient", dtype());
  if (required == requires_grad()) return *this;
  if (!is_cell()) {
    check(required, "requires_grad: only a leaf can stop requiring a gradient; use detach");
    *this = detail::make_cell(*this);
  }
  detail::Cell& cell = *impl_->cell;
  check(cell.is_local() || detail::current_tracer() == nullptr,
        "requires_grad: a graph cannot freeze or unfreeze a parameter; do it outside the hybridized call");
  cell.set_leaf(required ? std::make_shared<detail::Leaf>(cell.gradient()) : nullptr);
  return *this;
}

Tensor Tensor::requires_grad_(bool required) && { return requires_grad_(required); }

Tensor Tensor::grad() const { return is_cell() ? impl_->cell->gradient()->read() : detail::retained_gradient(*this); }

void Tensor::set_grad(const Tensor& grad) const {
  check(is_cell(), "set_grad: only a leaf holds a gradient");
  if (!grad.defined()) return impl_->cell->gradient()->write(grad);
  const Ints& sizes = detail::array_of(grad).sizes;
  check(detail::sizes_agree(sizes, impl_->array.sizes),
        "set_grad: the gradient has shape {} and the tensor has shape {}", sizes, impl_->array.sizes);
  impl_->cell->gradient()->write(grad.astype(dtype()).to(device()));
}

Parameter::Parameter(const Tensor& value, bool requires_grad) : CellHandle(detail::make_cell(value)) {
  requires_grad_(requires_grad);
}

}  // namespace brim
