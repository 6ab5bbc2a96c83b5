#pragma once

#include <string_view>

#include "brim/framework/tensor.h"

namespace brim {

// An offset, or `k`, counts diagonals from the main one, upwards.

/// The diagonal takes the place of both axes, as the last axis.
Tensor diagonal(const Tensor& x, const Dim& offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);
Tensor trace(const Tensor& x, const Dim& offset = 0, int64_t axis1 = 0, int64_t axis2 = 1);
/// A matrix with a vector on its diagonal, or the diagonal of a matrix.
Tensor diag(const Tensor& x, const Dim& k = 0);
/// Zeros above a diagonal of the last two axes.
Tensor tril(const Tensor& x, const Dim& k = 0);
/// Zeros below it.
Tensor triu(const Tensor& x, const Dim& k = 0);

/// Of the flattened tensors.
Tensor outer(const Tensor& a, const Tensor& b);
/// Sums over the last axis of `a` and the last but one of `b`, or its only one. A 0-d tensor multiplies.
Tensor dot(const Tensor& a, const Tensor& b);
/// Sums over the last `count` axes of `a` and the first of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count = 2);
Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_axes, const Ints& b_axes);

/// `einsum("bij,bjk->bik", {a, b})`, as matrix products. The operands join from left to right, but one that shares no
/// label with those before it waits for one that does.
Tensor einsum(std::string_view subscripts, const Tensors& operands);

}  // namespace brim
