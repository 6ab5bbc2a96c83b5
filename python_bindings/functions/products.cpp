// Products of matrices, and their diagonals.

#include "brim/ops/linalg.h"
#include "brim/ops/matmul.h"
#include "functions.h"

namespace brim::python {
namespace {

Tensor contract(const Tensor& a, const Tensor& b, nb::handle axes) {
  if (!is_list(axes)) return tensordot(a, b, int64_t{from<Dim>(axes)});
  const auto sides = from<std::vector<Ints>>(axes);
  check(sides.size() == 2, "tensordot: axes must be a count or a pair, and has {} items", sides.size());
  return tensordot(a, b, sides[0], sides[1]);
}

}  // namespace

void bind_products(Scopes& scopes) {
  const Documented<Tensor(const Tensor&, const Tensor&)> products[] = {
      {"matmul", matmul, "a @ b: the last two axes multiply, and the others broadcast."},
      {"dot", dot, "Sums over the last axis of `a` and the last but one of `b`, or its only one."},
      {"outer", outer, "The product of each element of `a` with each of `b`, as a matrix."}};
  for (const auto& [name, function, doc] : products) {
    const auto multiply = [function = function](nb::handle a, nb::handle b) {
      const auto [first, second] = tensor_pair(a, b);
      return function(first, second);
    };
    scopes.function_and_method(name, multiply, "a"_a, "b"_a, doc);
  }
  scopes.root.def("tensordot", contract, "a"_a, "b"_a, "axes"_a = 2,
                  "Sums over a pair of lists of axes, or over that many of the last of `a` and the first of `b`.");
  scopes.root.def(
      "einsum",
      [](const std::string& subscripts, const nb::args& operands, nb::handle /*optimize*/) {
        return einsum(subscripts, from<Tensors>(operands));
      },
      "subscripts"_a, "operands"_a, "optimize"_a.none() = false,
      "Einstein summation, as matrix products from left to right. `optimize` has no effect.");

  const Documented<Tensor(const Tensor&, const Dim&, int64_t, int64_t)> diagonals[] = {
      {"diagonal", diagonal, "A diagonal of two axes, which becomes the last axis."},
      {"trace", trace, "The sum of a diagonal."}};
  for (const auto& [name, function, doc] : diagonals) {
    scopes.function_and_method(name, function, "a"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, doc);
  }
  const Documented<Tensor(const Tensor&, const Dim&)> triangles[] = {
      {"diag", diag, "A matrix with a vector on diagonal `k`, or that diagonal of a matrix."},
      {"tril", tril, "Zeros above diagonal `k` of the last two axes."},
      {"triu", triu, "Zeros below diagonal `k` of the last two axes."}};
  for (const auto& [name, function, doc] : triangles) scopes.root.def(name, function, "m"_a, "k"_a = 0, doc);
}

}  // namespace brim::python
