#include "brim/autograd/autograd.h"

#include "bindings.h"
#include "brim/graph/transforms.h"
#include "brim/ops/autocast.h"
#include "updates.h"

namespace brim::python {
namespace {

/// One tensor or a sequence of them, where None is the undefined tensor.
Tensors tensors_from(nb::handle object) {
  if (object.is_none()) return {};
  return is_list(object) || PyIter_Check(object.ptr()) != 0 ? from<Tensors>(object) : Tensors{from<Tensor>(object)};
}

/// Calls `function(*inputs)`. `is_single` receives whether it returned a tensor and not a sequence.
TensorFunction on_tensors(const nb::callable& function, bool* is_single = nullptr) {
  return [function, is_single](const Tensors& inputs) {
    const nb::object result = function(*nb::cast(inputs));
    if (is_single != nullptr) *is_single = tensor_in(result) != nullptr;
    return tensors_from(result);
  };
}

nb::object call_custom(const std::string& name, const nb::callable& forward, const nb::callable& gradient,
                       const Tensors& inputs) {
  bool is_single = false;
  const Tensors results = custom_function(name, on_tensors(forward, &is_single),
                                          [gradient](const Tensors& in, const Tensors& out, const Tensors& grads) {
                                            const nb::object found = gradient(in, out, grads);
                                            return found.is_none() ? Tensors(1) : tensors_from(found);
                                          })(inputs);
  return is_single ? nb::cast(results[0]) : nb::tuple(nb::cast(results));
}

HookHandle add_hook(const Tensor& x, const nb::callable& hook) {
  return x.register_hook([hook](const Tensor& grad) {
    const nb::object given = nb::cast(grad);
    const nb::object result = nb::module_::import_("brim._watch").attr("call_watched")(hook, nb::make_tuple(given));
    return from<Tensor>(result.is_none() ? given : result);  // it may have changed the one that it was given
  });
}

void bind_transforms(nb::module_& scope) {
  const auto flat = [](const nb::callable& function) -> TensorFunction {
    return [function](const Tensors& inputs) { return from<Tensors>(function(inputs)); };
  };
  scope.def("vmap",
            [=](const nb::callable& function, const Tensors& inputs, const std::vector<std::optional<int64_t>>& axes) {
              return detail::vmap_flat(flat(function), inputs, axes, 0);
            });
  scope.def("jvp", [=](const nb::callable& function, const Tensors& primals, const Tensors& tangents) {
    return detail::jvp_flat(flat(function), primals, tangents);
  });
  scope.def("grad", [=](const nb::callable& function, const Tensors& inputs) {
    return detail::grad_flat(flat(function), inputs);
  });
  scope.def("recompute", [=](const nb::callable& function, const Tensors& inputs) {
    return detail::recompute_flat(flat(function), inputs);
  });
}

}  // namespace

void bind_autograd(Scopes& scopes) {
  nb::class_<HookHandle>(scopes.detail, "HookHandle").def("remove", &HookHandle::remove, "Takes the hook away.");
  bind_transforms(scopes.detail);
  const auto set_requires_grad = [](nb::handle self, bool required) {
    // Asking for what is so already changes nothing, and must not count as a change.
    if (from<Tensor>(self).requires_grad() == required) return;
    update(self, Change::kind, [&](Tensor& target) { target.requires_grad_(required); });
  };
  scopes.tensor.def_prop_rw(
                   "requires_grad", [](const Tensor& x) { return x.requires_grad(); }, set_requires_grad)
      .def(
          "requires_grad_",
          [=](nb::handle self, bool required) {
            set_requires_grad(self, required);
            return nb::borrow<nb::typed<nb::object, Handle>>(self);
          },
          "requires_grad"_a = true, "Makes this a leaf that collects a gradient, or switches one. Returns itself.")
      .def_prop_rw(
          "grad",
          [](const Tensor& x) { return x.is_cell() ? snapshot_of(x.impl().cell->gradient()) : nb::cast(x.grad()); },
          [](const Tensor& x, const Tensor& grad) { x.set_grad(grad); }, nb::for_setter("grad"_a.none()),
          nb::for_getter(nb::sig("def grad(self) -> Tensor | None")),
          nb::for_getter("What `backward` has added up for this leaf, or None. Changing it changes the gradient."))
      .def(
          "retain_grad", [](const Tensor& x) { x.retain_grad(); },
          "Makes `backward` keep the gradient of this computed tensor too.")
      .def("register_hook", add_hook, "hook"_a,
           "Calls `hook(grad)` whenever this tensor's gradient is complete. It may return another in its place.")
      .def_prop_ro("is_leaf", [](const Tensor& x) { return x.is_cell() || !x.requires_grad(); })
      .def(
          "backward", [](const Tensor& x, const Tensor& grad, bool retain_graph) { x.backward(grad, retain_graph); },
          "grad"_a = nb::none(), "retain_graph"_a = false,
          "Adds its gradient to the `grad` of every leaf. `grad` may be left out for a tensor of one element.")
      .def("detach", [](const Tensor& x) { return x.detach(); }, "The present value, with no history.");

  scopes.root.def(
      "grad",
      [](nb::handle outputs, nb::handle inputs, nb::handle grad_outputs, bool create_graph, bool retain_graph) {
        return grad(tensors_from(outputs), tensors_from(inputs), tensors_from(grad_outputs), create_graph,
                    retain_graph);
      },
      "outputs"_a, "inputs"_a, "grad_outputs"_a = nb::none(), "create_graph"_a = false, "retain_graph"_a = false,
      "The gradients of one or several outputs for one or several inputs, as a list. No `grad` changes.\n"
      "An input that plays no part gets zeros. With `create_graph` the result can be differentiated again.");
  scopes.root.def(
      "gradcheck",
      [](const nb::callable& function, nb::handle inputs, double eps, double atol, double rtol, int order) {
        gradcheck(on_tensors(function), tensors_from(inputs), {eps, atol, rtol, order});
      },
      "function"_a, "inputs"_a, nb::kw_only(), "eps"_a = 1e-6, "atol"_a = 1e-6, "rtol"_a = 1e-5, "order"_a = 1,
      "Compares the gradients for each float64 or complex128 input with central differences, and raises a ValueError\n"
      "that names the first element that differs.");
  scopes.root.def("is_grad_enabled", is_grad_enabled, "Whether this thread's operators go on the tape.");
  scopes.detail.def("set_grad_enabled", set_grad_enabled);
  scopes.detail.def("set_autocast_dtype", detail::set_autocast_dtype, "dtype"_a.none());
  scopes.detail.def("call_custom", call_custom);
}

}  // namespace brim::python
