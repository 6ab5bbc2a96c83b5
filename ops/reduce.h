#pragma once

#include <optional>

#include "brim/framework/tensor.h"

namespace brim {

/// Integers and bools add up in int64, and uint64 in uint64. So it is with `prod`.
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor prod(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The mean of integers or bools is float32.
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor var(const Tensor& x, const Axes& axes = {}, bool keepdims = false, int64_t ddof = 0);
/// Call it as `brim::std`, to tell it from the namespace.
Tensor std(const Tensor& x, const Axes& axes = {}, bool keepdims = false, int64_t ddof = 0);
/// NaN wins. Ties share the gradient equally.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor min(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
/// The first position, in the flattened tensor if there is no axis.
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdims = false);
Tensor all(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor any(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor count_nonzero(const Tensor& x, const Axes& axes = {}, bool keepdims = false);
Tensor logsumexp(const Tensor& x, const Axes& axes = {}, bool keepdims = false);

/// Running sums in the dtype that `sum` gives, over the flattened tensor if there is no axis.
Tensor cumsum(const Tensor& x, std::optional<int64_t> axis = {});
Tensor cumprod(const Tensor& x, std::optional<int64_t> axis = {});
/// The differences between neighbours, taken `n` times.
Tensor diff(const Tensor& x, int64_t n = 1, int64_t axis = -1);

bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);
/// True for equal shapes and equal elements.
bool array_equal(const Tensor& a, const Tensor& b, bool equal_nan = false);

namespace detail {

/// The dtype in which sums and products run.
constexpr DType sum_dtype(DType dtype) { return is_inexact(dtype) || dtype == uint64 ? compute_dtype(dtype) : int64; }
/// Undoes broadcasting: sums `x` to a shape that broadcasts to its own.
Tensor sum_to(const Tensor& x, const Shape& shape);
/// How many elements a reduction over `axes` combines.
Dim count_along(const Shape& shape, const Ints& axes);

}  // namespace detail
}  // namespace brim
