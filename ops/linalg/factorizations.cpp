// The operators behind `linalg`, with their gradients, and the functions that call them.

#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/autocast.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/kernels.h"
#include "brim/ops/linalg.h"
#include "brim/ops/matmul.h"
#include "brim/ops/named_after.h"
#include "brim/ops/pad.h"
#include "brim/ops/shape.h"

namespace brim::linalg {
namespace {

using namespace detail;

/// The sizes of a batch of matrices.
struct Matrices {
  Matrices(std::string_view name, const Array& given, bool is_square) : op(name), array(given) {
    check<TypeError>(is_inexact(array.dtype), "{}: the input must be floating or complex, and is {}", op, array.dtype);
    check(array.rank() >= 2, "{}: the input must have at least 2 axes, and has shape {}", op, array.sizes);
    rows = array.sizes[array.rank() - 2];
    columns = array.sizes.back();
    check(!is_square || sizes_agree(rows, columns), "{}: the matrices must be square, and the shape is {}", op,
          array.sizes);
  }

  Array each(const Ints& own, DType dtype) const {
    Ints sizes(array.sizes.begin(), array.sizes.end() - 2);
    sizes.append(own.begin(), own.end());
    return dense_array(op, dtype, array.device, sizes);
  }
  Array each(const Ints& own) const { return each(own, array.dtype); }
  Array real(const Ints& own) const { return each(own, real_dtype(array.dtype)); }

  std::string_view op;
  const Array& array;
  int64_t rows;
  int64_t columns;
};

template <Factorization Kind, class Definition>
struct OnCpu {  // NOLINT(bugprone-crtp-constructor-accessibility): a definition is an aggregate
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    return through_cpu(static_cast<const Definition&>(*this), inputs);
  }
  static void run(Arrays inputs, Arrays outputs) { kernels::factorize[outputs[0].device](Kind, inputs, outputs); }
};

Tensor adjoint(const Tensor& x) { return conj(swapaxes(x, -1, -2)); }
Tensor skew(const Tensor& x) { return x - adjoint(x); }
Tensor hermitian(const Tensor& x) { return (x + adjoint(x)) / 2; }
Tensor as_row(const Tensor& x) { return expand_dims(x, -2); }
Tensor as_column(const Tensor& x) { return expand_dims(x, -1); }
Tensor on_diagonal(const Tensor& x) { return eye(x.size(-1), bool_, x.device()); }

/// A factorisation's products keep their precision under autocast.
Tensor times(const Tensor& a, const Tensor& b) {
  const Autocast full(std::nullopt);
  return matmul(a, b);
}

Tensor wide(const Tensor& x) { return x.defined() ? x.astype(compute_dtype(x.dtype())) : x; }
Tensor grad_or_zeros(const Backward& b, int i) {
  return wide(b.grad(i).defined() ? b.grad(i) : zeros_like(b.output(i)));
}

/// x @ inv(a)
Tensor over(const Tensor& x, const Tensor& a) { return adjoint(solve(adjoint(a), adjoint(x))); }

/// The first `count` columns of an orthonormal basis, and their gradient. The others turn only as these make them.
std::pair<Tensor, Tensor> leading_columns(const Tensor& basis, const Tensor& grad, const Dim& count) {
  const Tensor own = slice(basis, -1, 0, count);
  const Tensor through_rest = times(slice(basis, -1, count), times(adjoint(slice(grad, -1, count)), own));
  return {own, slice(grad, -1, 0, count) - through_rest};
}

/// Both inputs have one batch. The second output is false for a singular matrix, whose solution is NaN.
struct Solve : OnCpu<Factorization::solve, Solve> {
  static constexpr std::string_view name = "solve";
  static constexpr Traits traits{.min_inputs = 2, .keeps = Keeps::input(0) | Keeps::output(0)};

  static Outputs infer(Arrays inputs) {
    const Matrices a(name, inputs[0], true);
    const Matrices b(name, inputs[1], false);
    check(a.array.dtype == b.array.dtype && sizes_agree(a.each({a.rows, b.columns}).sizes, b.array.sizes),
          "solve: matrices {} do not fit right sides {}", a.array, b.array);
    return {b.each({b.rows, b.columns}), a.each({}, bool_)};
  }
  static Tensors gradient(const Backward& b) {
    const Tensor of_sides = solve(adjoint(wide(b.input(0))), wide(b.grad()));
    return {b.needs(0) ? -times(of_sides, adjoint(wide(b.output()))) : Tensor(), of_sides};
  }
};

struct LogDeterminant : OnCpu<Factorization::slogdet, LogDeterminant> {
  static constexpr std::string_view name = "slogdet";
  static constexpr Traits traits{.keeps = Keeps::everything};

  static Outputs infer(Arrays inputs) {
    const Matrices a(name, inputs[0], true);
    return {a.each({}), a.real({})};
  }
  static Tensors gradient(const Backward& b) {
    Tensor factor = grad_or_zeros(b, 1);
    if (is_complex(b.dtype())) factor = factor + imag(conj(b.output(0)) * grad_or_zeros(b, 0)) * std::complex(0.0, 1.0);
    return {expand_dims(factor, {-2, -1}) * adjoint(inv(wide(b.input())))};
  }
};

/// Of the Hermitian part. The second output is false where that is not positive definite, and the result NaN.
struct Cholesky : OnCpu<Factorization::cholesky, Cholesky> {
  static constexpr std::string_view name = "cholesky";
  static constexpr Traits traits{.keeps = Keeps::output(0)};

  static Outputs infer(Arrays inputs) {
    const Matrices a(name, inputs[0], true);
    return {a.each({a.rows, a.columns}), a.each({}, bool_)};
  }
  static Tensors gradient(const Backward& b) {
    const Tensor lower = wide(b.output());
    const Tensor inner = tril(times(adjoint(lower), wide(b.grad())));
    return {hermitian(over(solve(adjoint(lower), (inner + adjoint(tril(inner, -1))) / 2), lower))};
  }
};

/// Of matrices with at least as many rows as columns. R is square either way.
struct TallQR : OnCpu<Factorization::qr, TallQR> {
  static constexpr std::string_view name = "qr";
  static constexpr Traits traits{.keeps = Keeps::outputs};
  bool complete = false;

  Attributes attributes() { return {{"complete", &complete}}; }
  Outputs infer(Arrays inputs) const {
    const Matrices a(name, inputs[0], false);
    check(a.rows == any_size || a.rows >= a.columns, "qr: the operator takes no wide matrix, such as {}",
          a.array.sizes);
    return {a.each({a.rows, complete ? a.rows : a.columns}), a.each({a.columns, a.columns})};
  }
  static Tensors gradient(const Backward& b) {
    const Tensor r = wide(b.output(1));
    const auto [q, of_q] = leading_columns(wide(b.output(0)), grad_or_zeros(b, 0), r.size(-1));
    const Tensor upper = triu(times(grad_or_zeros(b, 1), adjoint(r)) - times(adjoint(q), of_q));
    const Tensor mirrored = where(on_diagonal(r), real(upper), upper + adjoint(upper));
    return {over(of_q + times(q, mirrored), adjoint(r))};
  }
};

/// Gives the values, and with `vectors` then U and Vh.
struct SingularValues : OnCpu<Factorization::svd, SingularValues> {
  static constexpr std::string_view name = "svd";
  static constexpr Traits traits{.keeps = Keeps::everything};
  bool vectors = true;
  bool full_matrices = false;

  Attributes attributes() { return {{"vectors", &vectors}, {"full_matrices", &full_matrices}}; }
  Outputs infer(Arrays inputs) const {
    const Matrices a(name, inputs[0], false);
    const int64_t count = std::min(a.rows, a.columns);  // `any_size` is the least
    if (!vectors) return {a.real({count})};
    return {a.real({count}), a.each({a.rows, full_matrices ? a.rows : count}),
            a.each({full_matrices ? a.columns : count, a.columns})};
  }
  Tensors gradient(const Backward& b) const {
    const Tensor of_s = grad_or_zeros(b, 0);
    const Dim count = of_s.size(-1);
    const SVD found =
        vectors ? SVD{wide(b.output(1)), wide(b.output(0)), wide(b.output(2))} : svd(wide(b.input()), false);
    if (!vectors || (!b.grad(1).defined() && !b.grad(2).defined())) {
      return {times(slice(found.u, -1, 0, count) * as_row(of_s), slice(found.vh, -2, 0, count))};
    }
    const Tensor& s = found.s;
    const auto [u, of_u] = leading_columns(found.u, grad_or_zeros(b, 1), count);
    const auto [v, of_v] = leading_columns(adjoint(found.vh), adjoint(grad_or_zeros(b, 2)), count);
    const Tensor turn_u = times(adjoint(u), of_u);
    const Tensor turn_v = times(adjoint(v), of_v);
    const Tensor is_diagonal = on_diagonal(s);
    const Tensor gaps = where(is_diagonal, 1, square(as_row(s)) - square(as_column(s)));
    const Tensor phases = is_complex(u.dtype()) ? skew(turn_u) / (2 * as_row(s)) + as_row(of_s) : as_row(of_s);
    const Tensor inner = where(is_diagonal, phases, (skew(turn_u) * as_row(s) + as_column(s) * skew(turn_v)) / gaps);
    // What turns a basis out of the space that it spans. A square one has no such part.
    const auto outwards = [&](const Tensor& basis, const Tensor& grad, const Tensor& turn) {
      const Tensor is_square = equal(basis.size(-2), count);
      return where(is_square, 0, (grad - times(basis, turn)) / where(is_square, 1, as_row(s)));
    };
    return {times(times(u, inner) + outwards(u, of_u, turn_u), adjoint(v)) +
            times(u, adjoint(outwards(v, of_v, turn_v)))};
  }
};

/// Of the Hermitian part.
struct Eigenvalues : OnCpu<Factorization::eigh, Eigenvalues> {
  static constexpr std::string_view name = "eigh";
  static constexpr Traits traits{.keeps = Keeps::everything};
  bool vectors = true;

  Attributes attributes() { return {{"vectors", &vectors}}; }
  Outputs infer(Arrays inputs) const {
    const Matrices a(name, inputs[0], true);
    if (!vectors) return {a.real({a.rows})};
    return {a.real({a.rows}), a.each({a.rows, a.rows})};
  }
  Tensors gradient(const Backward& b) const {
    const Tensor basis = vectors ? wide(b.output(1)) : call_all(Eigenvalues{}, Tensors{wide(b.input())})[1];
    const Tensor of_values = as_row(grad_or_zeros(b, 0));
    if (!vectors || !b.grad(1).defined()) return {times(basis * of_values, adjoint(basis))};
    const Tensor values = wide(b.output(0));
    const Tensor is_diagonal = on_diagonal(values);
    const Tensor gaps = where(is_diagonal, 1, as_row(values) - as_column(values));
    const Tensor inner = where(is_diagonal, of_values, skew(times(adjoint(basis), wide(b.grad(1)))) / (2 * gaps));
    return {times(times(basis, inner), adjoint(basis))};
  }
};

Tensor as_matrices(std::string_view op, const Tensor& a, bool is_square) {
  Tensor x = a.astype(promote_weak(a.dtype(), float32));
  const Matrices checked_sizes(op, array_of(x), is_square);
  return x;
}

/// The Hermitian matrix that has this triangle of `a`. Its gradient goes to both triangles, as in PyTorch.
Tensor from_triangle(std::string_view op, const Tensor& a, bool upper) {
  const Tensor x = as_matrices(op, a, true);
  const Tensor lower = tril(upper ? adjoint(x.detach()) : x.detach());
  return lower + adjoint(tril(lower, -1)) + where(isfinite(x), x - x.detach(), 0);
}

Tensor solve_as(std::string_view op, const Tensor& given, const Tensor& sides) {
  const TracerScope scope(is_symbolic(given) ? given : sides);
  const Tensor a = as_matrices(op, given, true);
  const Tensor b = as_matrices(op, sides.ndim() == 1 ? as_column(sides) : sides, false);
  const DType dtype = promote_types(a.dtype(), b.dtype());
  const auto batch_of = [](const Tensor& x) {
    const Shape shape = x.shape();
    return broadcast_zeros(Shape(shape.begin(), shape.end() - 2), bool_, x.device());
  };
  const Shape batch = named_after(op, [&] { return (batch_of(a) | batch_of(b)).shape(); });
  const auto spread = [&](const Tensor& x) {
    Shape shape = batch;
    for (const int axis : {-2, -1}) shape.push_back(x.size(axis));
    return broadcast_to(x.astype(dtype), shape);
  };
  const Tensors results = call_all(Solve{}, Tensors{spread(a), spread(b)});
  const Tensor solution = checked(results[0], results[1], text("{}: the matrix is singular", op));
  return sides.ndim() == 1 ? squeeze(solution, -1) : solution;
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b) { return solve_as("solve", a, b); }

Tensor inv(const Tensor& a) {
  const TracerScope scope(a);
  const Tensor x = as_matrices("inv", a, true);
  return solve_as("inv", x, eye(x.size(-1), x.dtype(), x.device()));
}

SignAndLogarithm slogdet(const Tensor& a) {
  const Tensors results = call_all(LogDeterminant{}, Tensors{as_matrices("slogdet", a, true)});
  return {results[0], results[1]};
}

Tensor det(const Tensor& a) {
  const Tensor x = as_matrices("det", a, true);
  const auto [sign, logarithm] = slogdet(x.astype(promote_types(x.dtype(), float64)));
  return (sign * exp(logarithm)).astype(x.dtype());
}

Tensor cholesky(const Tensor& a, bool upper) {
  const TracerScope scope(a);
  const Tensors results = call_all(Cholesky{}, Tensors{from_triangle("cholesky", a, upper)});
  const Tensor lower = checked(results[0], results[1], "cholesky: the matrix is not positive definite");
  return upper ? adjoint(lower) : lower;
}

QR qr(const Tensor& a, bool complete) {
  const TracerScope scope(a);
  const Tensor x = as_matrices("qr", a, false);
  const Dim count = minimum(x.size(-2), x.size(-1));
  const Tensors results = call_all(TallQR{{}, complete}, Tensors{slice(x, -1, 0, count)});
  const Tensor& q = results[0];
  const Tensor r = concatenate({results[1], times(adjoint(slice(q, -1, 0, count)), slice(x, -1, count))}, -1);
  return {q, complete ? pad(r, PadWidths::by_axis({{-2, {Dim(0), x.size(-2) - count}}})) : r};
}

SVD svd(const Tensor& a, bool full_matrices) {
  const Tensors results = call_all(SingularValues{{}, true, full_matrices}, Tensors{as_matrices("svd", a, false)});
  return {results[1], results[0], results[2]};
}

Tensor svdvals(const Tensor& a) { return call(SingularValues{{}, false}, {as_matrices("svdvals", a, false)}); }

Eigensystem eigh(const Tensor& a, Triangle triangle) {
  const TracerScope scope(a);
  const Tensors results = call_all(Eigenvalues{}, Tensors{from_triangle("eigh", a, triangle == Triangle::upper)});
  return {results[0], results[1]};
}

Tensor eigvalsh(const Tensor& a, Triangle triangle) {
  const TracerScope scope(a);
  return call(Eigenvalues{{}, false}, {from_triangle("eigvalsh", a, triangle == Triangle::upper)});
}

BRIM_AT_STARTUP {
  register_ops<Solve, LogDeterminant, Cholesky, TallQR, SingularValues, Eigenvalues>();
  constexpr Section section = Section::linalg;
  publish(section, "solve", "a, b", solve, "The x with a @ x == b, where `b` is one vector, or matrices.");
  publish(section, "inv", "a", inv, "The inverse of each matrix.");
  publish(section, "det", "a", det, "The determinant of each matrix.");
  publish(section, "slogdet", "a", slogdet, "The determinant's sign, and the logarithm of its size.").results =
      "sign, logabsdet";
  publish(section, "cholesky", "a, *, upper=False", cholesky, "The triangle L with L @ L^H == a, or its adjoint.");
  const auto by_mode = +[](const Tensor& a, const std::string& mode) {
    check(mode == "reduced" || mode == "complete", "qr: mode must be 'reduced' or 'complete', and is '{}'", mode);
    return qr(a, mode == "complete");
  };
  publish(section, "qr", "a, mode='reduced'", by_mode, "An orthonormal Q and an upper triangle R with Q @ R == a.")
      .results = "Q, R";
  publish(section, "svd", "a, full_matrices=True", svd, "The singular vectors and values: (U * S) @ Vh == a.").results =
      "U, S, Vh";
  publish(section, "svdvals", "x", svdvals, "The singular values, descending.");
  publish_spellings("UPLO", {{"L", Triangle::lower}, {"U", Triangle::upper}});
  publish(section, "eigh", "a, UPLO='L'", eigh,
          "The ascending eigenvalues of a Hermitian matrix, and its eigenvectors.")
      .results = "eigenvalues, eigenvectors";
  publish(section, "eigvalsh", "a, UPLO='L'", eigvalsh, "The ascending eigenvalues of a Hermitian matrix.");
}

}  // namespace brim::linalg
