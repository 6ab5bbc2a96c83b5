#pragma once

#include "brim/nn/module.h"

namespace brim::nn {

/// Feeds each child's outputs to the next. The children are named "0", "1", ...
class Sequential : public Module {
 public:
  Sequential() = default;
  template <std::derived_from<Module>... Layers>
  explicit Sequential(const Layers&... layers) {
    (append(layers), ...);
  }

  template <std::derived_from<Module> M>
  void append(const M& layer) const {
    add_module(std::to_string(size()), layer);
  }
  int64_t size() const { return static_cast<int64_t>(named_children().size()); }
  /// A negative index counts from the end.
  const Module& operator[](int64_t index) const;

  Tensor forward(const Tensor& x) const override;
  Tensors forward_many(const Tensors& inputs) const override;
};

class Identity : public Module {
 public:
  Tensor forward(const Tensor& x) const override { return x; }
};

}  // namespace brim::nn
