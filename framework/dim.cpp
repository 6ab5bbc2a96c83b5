#include "brim/framework/dim.h"

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim {

Dim Dim::from_symbol(const Tensor& symbol, int64_t hint) {
  Dim dim = hint;
  dim.symbol_ = symbol.impl_pointer();
  return dim;
}

Tensor Dim::to_tensor() const { return symbol_ ? Tensor(symbol_) : detail::scalar_tensor(hint_, int64); }

int64_t Dim::pin() const {
  check(hint_ != any_size,
        "this size is not known until the graph runs, so it cannot be compared or turned into an integer; "
        "keep it as a Dim, branch on its tensor with cond, or give the graph's input a fixed size");
  symbol_->tracer->guard(Tensor(symbol_), hint_);
  return hint_;
}

Ints Shape::hints() const {
  Ints result;
  for (const Dim& dim : *this) result.push_back(dim.hint());
  return result;
}

std::string to_string(const Shape& shape) { return to_string(shape.hints()); }

}  // namespace brim
