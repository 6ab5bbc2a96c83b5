#include "brim/autograd/autograd.h"
#include "brim/autograd/tape.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/ops/creation.h"
#include "brim/ops/define.h"

namespace brim {
namespace {

using namespace detail;

/// The function that `with_gradient_of` records. Its rule is known, so it survives in a file.
constexpr const char* assignment = "brim.assign";

/// Takes a function's results and then its arguments, and hands on the results with a rule attached. The function
/// itself is ordinary nodes before this one, so a file runs without it; only the rule cannot be saved.
struct CustomGradient {
  static constexpr std::string_view name = "custom_gradient";
  static constexpr Traits traits{.max_inputs = Traits::unlimited, .keeps = Keeps::everything, .unsaved_members = 1};
  std::string function;
  int64_t results = 1;
  std::shared_ptr<const GradientFunction> rule;

  Attributes attributes() { return {{"function", &function}, {"results", &results}}; }

  Outputs infer(Arrays inputs) const {
    check(results >= 1 && results <= inputs.size(), "custom_gradient: {} results cannot be among {} inputs", results,
          inputs.size());
    Outputs outputs;
    for (int i = 0; i < results; ++i) outputs.push_back(dense_like(name, inputs[i], inputs[i].dtype, inputs[i].sizes));
    return outputs;
  }

  std::optional<Tensors> expand(std::span<const Tensor> inputs) const {
    return Tensors(inputs.begin(), inputs.begin() + results);
  }

  Tensors gradient(const Backward& b) const {
    const auto count = static_cast<int>(results);
    Tensors outputs;
    Tensors grads;
    for (int i = 0; i < count; ++i) {
      outputs.push_back(b.output(i));
      grads.push_back(b.grad(i).defined() ? b.grad(i) : zeros_like(b.output(i)));
    }
    if (b.input_count() == count) return grads;  // a function of nothing passes its gradients through
    if (function == assignment && count == 1 && b.input_count() == 2) return {Tensor(), grads[0]};
    check(rule != nullptr, "'{}' is a custom function, and a file does not hold its gradient", function);
    Tensors arguments;
    for (int i = count; i < b.input_count(); ++i) arguments.push_back(b.input(i));
    Tensors found = (*rule)(arguments, outputs, grads);
    check(found.size() == arguments.size(), "{}: its gradient gave {} tensors for {} inputs", function, found.size(),
          arguments.size());
    found.insert(found.begin(), count, Tensor());
    return found;
  }
};

BRIM_AT_STARTUP { register_ops<CustomGradient>(); }

}  // namespace

Tensor detail::with_gradient_of(const Tensor& value, const Tensor& target) {
  return call(CustomGradient{assignment}, {value, target});
}

std::shared_ptr<const Op> detail::hook_operator(GradientHook hook) {
  const auto rule = [hook = std::move(hook)](const Tensors& /*inputs*/, const Tensors& /*outputs*/,
                                             const Tensors& grads) { return Tensors{hook(grads[0])}; };
  return std::make_shared<DefinedOp<CustomGradient>>(
      CustomGradient{"hook", 1, std::make_shared<GradientFunction>(rule)});
}

bool detail::passes_gradient_on(const Op& op) {
  return op.name() == CustomGradient::name && *std::get<std::string*>(op.read_attributes()[0].member) == assignment;
}

TensorFunction custom_function(std::string name, TensorFunction forward, GradientFunction gradient) {
  return [name = std::move(name), forward = std::move(forward),
          rule = std::make_shared<const GradientFunction>(std::move(gradient))](const Tensors& inputs) {
    Tensors all;
    {
      const auto untaped = no_grad();
      for (const Tensor& result : forward(inputs)) all.push_back(result.detach());
    }
    const int64_t results = std::ssize(all);
    check(results > 0, "{}: a custom function must return a tensor", name);
    all.insert(all.end(), inputs.begin(), inputs.end());
    return call_all(CustomGradient{name, results, rule}, all);
  };
}

}  // namespace brim
