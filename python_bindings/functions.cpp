// The tensor functions, under NumPy's names and signatures.

#include "functions.h"

#include <limits>
#include <numbers>

#include "arrays.h"

namespace brim::python {

Shape sizes_in(const nb::args& args) { return from<Shape>(args.size() == 1 ? nb::handle(args[0]) : nb::handle(args)); }

std::pair<Tensor, Tensor> tensor_pair(nb::handle a, nb::handle b) {
  const Tensor first = make_tensor(a);
  const Tensor second = make_tensor(b);
  const auto widened = [](nb::handle given, const Tensor& own, const Tensor& other) {
    if (!(is_number(given) || is_list(given)) || !is_inexact(own.dtype())) return own;
    return real_dtype(other.dtype()) == float64 ? make_tensor(given, promote_types(own.dtype(), float64)) : own;
  };
  return {widened(a, first, second), widened(b, second, first)};
}

void bind_functions(Scopes& scopes) {
  for (const auto bind : {bind_creation, bind_elementwise, bind_reductions, bind_rearranging, bind_products}) {
    bind(scopes);
  }
  scopes.root.attr("pi") = std::numbers::pi;
  scopes.root.attr("e") = std::numbers::e;
  scopes.root.attr("inf") = std::numeric_limits<double>::infinity();
  scopes.root.attr("nan") = std::numeric_limits<double>::quiet_NaN();
  scopes.root.attr("newaxis") = nb::none();
}

}  // namespace brim::python
