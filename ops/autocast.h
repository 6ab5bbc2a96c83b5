#pragma once

#include <optional>

#include "brim/framework/tensor.h"

namespace brim {

/// Mixed precision for this thread, until it is destroyed: convolutions and matrix products round their float32
/// operands to a half type and give that, while the weights and their gradients stay float32. Losses give float32.
class Autocast {
 public:
  /// With no dtype, it switches an outer scope off.
  explicit Autocast(std::optional<DType> dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> previous_;
};

/// `const auto scope = autocast();`
[[nodiscard]] inline Autocast autocast(DType dtype = bfloat16) { return Autocast(dtype); }

namespace detail {

std::optional<DType> autocast_dtype();
/// Returns the one before.
std::optional<DType> set_autocast_dtype(std::optional<DType> dtype);

/// An operand of a convolution or a matrix product, which may be undefined, as autocast wants it.
Tensor for_product(const Tensor& x);
/// What a loss gives for an input of `dtype`.
inline DType loss_dtype(DType dtype) { return autocast_dtype() ? compute_dtype(dtype) : dtype; }

}  // namespace detail
}  // namespace brim
