// `x[i]` and `x[i] = v`.

#include "brim/framework/state/cell_lock.h"
#include "brim/ops/index.h"
#include "brim/ops/shape.h"

namespace brim {

Tensor Tensor::operator[](const Dim& index) const& { return squeeze(detail::slice_at(*this, 0, index), 0); }

TensorRow Tensor::operator[](const Dim& index) & { return {*this, index}; }

TensorRow::TensorRow(Tensor& owner, Dim index) : Tensor(std::as_const(owner)[index]), owner_(&owner) {
  indices_.push_back(std::move(index));
}

TensorRow TensorRow::operator[](const Dim& index) && {
  TensorRow inner = *this;
  static_cast<Tensor&>(inner) = std::as_const(*this)[index];
  inner.indices_.push_back(index);
  Tensor::operator=(Tensor());  // a view that is left would keep the owner's buffer from being reused
  return inner;
}

// NOLINTBEGIN(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)
void TensorRow::operator=(const Operand& value) && {
  Tensor::operator=(Tensor());
  index_assign(*owner_, {indices_.begin(), indices_.end()}, value);
}
void TensorRow::operator=(const TensorRow& value) && { std::move(*this) = Operand(value); }
// NOLINTEND(misc-unconventional-assign-operator,bugprone-unhandled-self-assignment)

void TensorRow::update(Tensor& (Tensor::*operation)(const Operand&)&, const Operand& value) {
  const detail::CellLock lock(detail::cells_of({owner_, 1}));
  // Another thread may have changed a cell since the row was taken.
  Tensor row = owner_->is_cell() ? index(*owner_, {indices_.begin(), indices_.end()}) : static_cast<Tensor>(*this);
  (row.*operation)(value);
  std::move(*this) = row;
}

void TensorRow::operator+=(const Operand& value) && { update(&Tensor::operator+=, value); }
void TensorRow::operator-=(const Operand& value) && { update(&Tensor::operator-=, value); }
void TensorRow::operator*=(const Operand& value) && { update(&Tensor::operator*=, value); }
void TensorRow::operator/=(const Operand& value) && { update(&Tensor::operator/=, value); }

}  // namespace brim
