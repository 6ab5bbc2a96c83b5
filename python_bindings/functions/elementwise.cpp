// Functions that work element by element.

#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/elementwise_op.h"
#include "brim/ops/index.h"
#include "brim/ops/reduce.h"
#include "functions.h"

namespace brim::python {
namespace {

/// Those that NumPy has as methods too, and those that PyTorch code most often calls so.
constexpr std::array unary_methods{"abs", "conj", "square", "sqrt",    "exp", "log",
                                   "sin", "cos",  "tanh",   "sigmoid", "relu"};

template <auto Compare>
void bind_closeness(Scopes& scopes, const char* name, const char* doc) {
  scopes.root.def(
      name,
      [](nb::handle a, nb::handle b, double rtol, double atol, bool equal_nan) {
        const auto [first, second] = tensor_pair(a, b);
        return Compare(first, second, rtol, atol, equal_nan);
      },
      "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false, doc);
}

}  // namespace

void bind_elementwise(Scopes& scopes) {
  for (const detail::Entry& entry : detail::catalog()) {
    const char* name = entry.name.c_str();
    if (entry.unary != nullptr) scopes.root.def(name, entry.unary, "x"_a, entry.doc.c_str());
    if (entry.binary != nullptr) scopes.root.def(name, entry.binary, "x1"_a, "x2"_a, entry.doc.c_str());
    if (entry.unary != nullptr && std::ranges::count(unary_methods, entry.name) > 0) {
      scopes.tensor.def(name, entry.unary, entry.doc.c_str());
    }
  }
  scopes.detail.def("is_elementwise", [](const std::string& op) { return detail::find_elementwise(op) != nullptr; });
  scopes.detail.def("by_instructions", [](const std::string& op, const Tensors& inputs) {
    return detail::find_elementwise(op) != nullptr ? detail::by_instructions(op, inputs) : Tensor();
  });
  scopes.tensor.def_prop_ro("real", real, "The real part.").def_prop_ro("imag", imag, "The imaginary part.");

  scopes.function_and_method("round", nb::overload_cast<const Tensor&, int64_t>(round), "a"_a, "decimals"_a = 0,
                             "To the nearest, and a tie to the even neighbour.");
  scopes.function_and_method("clip", clip, "a"_a, "min"_a = nb::none(), "max"_a = nb::none(),
                             "Limits the elements. One that lies on a bound keeps its whole gradient.");
  scopes.root.def("where", where, "condition"_a, "x"_a, "y"_a, "`x` where the condition holds, and `y` elsewhere.");
  scopes.root.def(
      "where", [](const Tensor& condition) { return nb::tuple(nb::cast(nonzero(condition))); }, "condition"_a,
      "The same as `nonzero`.");

  bind_closeness<isclose>(scopes, "isclose", "|a - b| <= atol + rtol * |b|");
  bind_closeness<allclose>(scopes, "allclose", "Whether `isclose` holds everywhere, as a Python bool.");
  scopes.root.def(
      "array_equal",
      [](nb::handle a, nb::handle b, bool equal_nan) {
        const auto [first, second] = tensor_pair(a, b);
        return array_equal(first, second, equal_nan);
      },
      "a1"_a, "a2"_a, "equal_nan"_a = false, "Whether the shapes and the elements are equal, as a Python bool.");
}

}  // namespace brim::python
