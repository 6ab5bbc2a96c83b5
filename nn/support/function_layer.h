#pragma once

#include "brim/nn/module.h"

namespace brim::detail {

/// A layer that has no state, and calls a function with the arguments that it was made with.
class FunctionLayer : public nn::Module {
 public:
  Tensor forward(const Tensor& x) const override { return function_(x); }
  std::string extra_repr() const override { return arguments_; }

 protected:
  /// `shown` stands between the brackets when the layer is printed.
  template <class... Taken, class... Args>
  explicit FunctionLayer(Tensor (*function)(const Tensor&, Taken...), std::string shown = "", const Args&... args)
      : function_([=](const Tensor& x) { return function(x, args...); }), arguments_(std::move(shown)) {}

 private:
  std::function<Tensor(const Tensor&)> function_;
  std::string arguments_;
};

}  // namespace brim::detail
