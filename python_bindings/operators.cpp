// Python's operators on tensors.

#include "bindings.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/matmul.h"
#include "updates.h"

namespace brim::python {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);
using Self = nb::typed<nb::object, Handle>;

/// `x op= y` for what C++ has no such form of.
void replace(Tensor& target, const std::function<Tensor()>& compute) {
  const GradMode mode(is_grad_enabled() && !target.is_cell());
  const Tensor result = compute();
  check(result.shape() == target.shape(), "the result has shape {} and cannot replace one of shape {}", result.shape(),
        target.shape());
  check<TypeError>(promote_weak(target.dtype(), result.dtype()) == target.dtype(),
                   "the result is {} and cannot replace {}", result.dtype(), target.dtype());
  if (target.is_cell()) return target.assign(result);
  target = result.astype(target.dtype());
}

void bind_binary(nb::class_<Handle>& type, std::string_view name, Binary function,
                 Tensor& (Tensor::*in_place)(const Operand&)& = nullptr) {
  type.def(text("__{}__", name).c_str(), function, nb::is_operator());
  type.def(
      text("__r{}__", name).c_str(), [=](const Operand& a, const Operand& b) { return function(b, a); },
      nb::is_operator());
  type.def(
      text("__i{}__", name).c_str(),
      [=](nb::handle self, const Operand& other) {
        update(self, Change::whole, [&](Tensor& target) {
          in_place != nullptr ? static_cast<void>((target.*in_place)(other))
                              : replace(target, [&] { return function(target, other); });
        });
        return nb::borrow<Self>(self);
      },
      nb::is_operator());
}

Tensor product(const Operand& a, const Operand& b) {
  return matmul(a.to_tensor("matmul", a.dtype()), b.to_tensor("matmul", b.dtype()));
}

}  // namespace

void bind_operators(Scopes& scopes) {
  nb::class_<Handle>& type = scopes.tensor;
  bind_binary(type, "add", add, &Tensor::operator+=);
  bind_binary(type, "sub", subtract, &Tensor::operator-=);
  bind_binary(type, "mul", multiply, &Tensor::operator*=);
  bind_binary(type, "truediv", divide, &Tensor::operator/=);
  bind_binary(type, "floordiv", floor_divide);
  bind_binary(type, "mod", remainder);
  bind_binary(type, "pow", power);
  bind_binary(type, "matmul", product);
  bind_binary(type, "and", bitwise_and);
  bind_binary(type, "or", bitwise_or);
  bind_binary(type, "xor", bitwise_xor);
  bind_binary(type, "lshift", left_shift);
  bind_binary(type, "rshift", right_shift);

  const std::pair<const char*, Binary> comparisons[] = {{"__eq__", equal},   {"__ne__", not_equal},
                                                        {"__lt__", less},    {"__le__", less_equal},
                                                        {"__gt__", greater}, {"__ge__", greater_equal}};
  for (const auto& [name, function] : comparisons) type.def(name, function, nb::is_operator());
  // By identity, so that tensors can be keys although `==` is elementwise.
  type.def("__hash__", [](nb::handle self) { return reinterpret_cast<intptr_t>(self.ptr()) / 16; });

  // For `x.add_(y)` and its like. `is_statement` tells whether the caller drops the result.
  scopes.detail.def("add_in_place_method", [](const std::string& name, const nb::callable& function,
                                              const nb::callable& is_statement) {
    const auto method = [=](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
      const Change what = is_temporary(self) && from<bool>(is_statement()) ? Change::item : Change::whole;
      update(self, what,
             [&](Tensor& target) { replace(target, [&] { return from<Tensor>(function(target, *args, **kwargs)); }); });
      return nb::borrow<Self>(self);
    };
    nb::borrow<nb::class_<Handle>>(nb::type<Handle>())
        .def(name.c_str(), method, "Gives this tensor the result, as `+=` does, and returns it.");
  });

  type.def("__neg__", negative)
      .def("__pos__", [](const Tensor& x) { return x.value(); })
      .def("__abs__", [](const Tensor& x) { return abs(x); })
      .def("__invert__", invert)
      .def(
          "__divmod__",
          [](const Operand& a, const Operand& b) { return nb::make_tuple(floor_divide(a, b), remainder(a, b)); },
          nb::is_operator());
}

}  // namespace brim::python
