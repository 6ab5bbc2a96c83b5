#pragma once

#include "brim/framework/tensor.h"

namespace brim {

Tensor softmax(const Tensor& x, int64_t axis = -1);
/// More accurate than `log(softmax(x))`.
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

}  // namespace brim
