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

/// Sums `conj(a) * b` along an axis.
Tensor vecdot(const Tensor& a, const Tensor& b, int64_t axis = -1);

// NumPy's. The last two axes are a matrix, and those before them a batch. The work is done on the CPU in double
// precision, and a result has the input's dtype, or float32 for integers.
namespace linalg {

/// A number, which may be infinite, or for a matrix "fro" or "nuc".
class Order {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Order(T number) : power(static_cast<double>(number)) {}
  Order(const char* given) : name(given) {}

  double power = 2;
  std::string name;
};

Tensor vector_norm(const Tensor& x, double ord = 2, const Axes& axes = {}, bool keepdims = false);
Tensor matrix_norm(const Tensor& x, const Order& ord = "fro", bool keepdims = false);
/// Of vectors along one axis, or of matrices on two. With no `ord`, the root of the sum of all squares.
Tensor norm(const Tensor& x, const std::optional<Order>& ord = {}, const std::optional<Ints>& axes = {},
            bool keepdims = false);

/// `b` is one vector, or matrices. A singular `a` is an error, here and in `inv`.
Tensor solve(const Tensor& a, const Tensor& b);
Tensor inv(const Tensor& a);
Tensor det(const Tensor& a);

struct SignAndLogarithm {
  Tensor sign, logabsdet;
};
SignAndLogarithm slogdet(const Tensor& a);

/// The triangle L with `L @ L^H == a`, or with `upper` its adjoint. It reads that triangle of `a`.
Tensor cholesky(const Tensor& a, bool upper = false);

struct QR {
  Tensor q, r;
};
/// With `complete`, `q` is square.
QR qr(const Tensor& a, bool complete = false);

// The signs of vectors, or their phases, are arbitrary.

struct SVD {
  Tensor u, s, vh;
};
/// The singular values descend. With `full_matrices`, `u` and `vh` are square.
SVD svd(const Tensor& a, bool full_matrices = true);
Tensor svdvals(const Tensor& a);

enum class Triangle : uint8_t { lower, upper };
struct Eigensystem {
  Tensor eigenvalues, eigenvectors;
};
/// Of a symmetric or Hermitian matrix, of which it reads one triangle. The values ascend, and the vectors are columns.
Eigensystem eigh(const Tensor& a, Triangle triangle = Triangle::lower);
Tensor eigvalsh(const Tensor& a, Triangle triangle = Triangle::lower);

}  // namespace linalg
}  // namespace brim
