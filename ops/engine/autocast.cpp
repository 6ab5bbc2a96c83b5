#include "brim/ops/autocast.h"

#include "brim/framework/util/check.h"

namespace brim {
namespace {

thread_local std::optional<DType> active_dtype;

}  // namespace

Autocast::Autocast(std::optional<DType> dtype) : previous_(detail::set_autocast_dtype(dtype)) {}

Autocast::~Autocast() { active_dtype = previous_; }

namespace detail {

std::optional<DType> autocast_dtype() { return active_dtype; }

std::optional<DType> set_autocast_dtype(std::optional<DType> dtype) {
  if (dtype && !is_half(*dtype)) fail<TypeError>("autocast: the dtype must be bfloat16 or float16, and is {}", *dtype);
  return std::exchange(active_dtype, dtype);
}

Tensor for_product(const Tensor& x) {
  return active_dtype && x.defined() && compute_dtype(x.dtype()) == float32 ? x.astype(*active_dtype) : x;
}

}  // namespace detail
}  // namespace brim
