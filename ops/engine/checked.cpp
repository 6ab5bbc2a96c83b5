#include "brim/ops/engine/checked.h"

#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"

namespace brim::detail {
namespace {

/// Hands on a flag that is true.
struct Require {
  static constexpr std::string_view name = "require";
  static constexpr Traits traits{.has_gradient = false};
  std::string message;

  Attributes attributes() { return {{"message", &message}}; }
  static Outputs infer(Arrays inputs) {
    check<TypeError>(inputs[0].dtype == bool_ && inputs[0].rank() == 0, "require: takes bool (), not {}", inputs[0]);
    return {inputs[0]};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const { return through_cpu(*this, inputs); }
  void run(Arrays inputs, Arrays outputs) const {
    check(*inputs[0].as<bool>(), "{}", message);
    *outputs[0].as<bool>() = true;
  }
};

BRIM_AT_STARTUP { register_ops<Require>(); }

}  // namespace

Tensor checked(const Tensor& x, const Tensor& condition, std::string message) {
  return where(call(Require{std::move(message)}, {all(condition)}), x, false);
}

}  // namespace brim::detail
