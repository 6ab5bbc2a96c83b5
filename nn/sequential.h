#pragma once

#include "brim/nn/module.h"

namespace brim::nn {

/// Modules as children, named "0", "1", ...: `for (const nn::Module& block : blocks) x = block(x);`
class ModuleList : public Module {
 public:
  ModuleList() = default;
  template <std::derived_from<Module>... Layers>
  explicit ModuleList(const Layers&... layers) {
    (append(layers), ...);
  }

  template <std::derived_from<Module> M>
  void append(const M& layer) const {
    add_module(free_name(), layer);
  }
  int64_t size() const { return static_cast<int64_t>(named_children().size()); }
  /// A negative index counts from the end.
  const Module& operator[](int64_t index) const;

  struct Iterator {
    const Module& operator*() const { return *child->second; }
    void operator++() { ++child; }
    bool operator==(const Iterator&) const = default;

    Named<std::shared_ptr<Module>>::const_iterator child;
  };
  Iterator begin() const { return {named_children().begin()}; }
  Iterator end() const { return {named_children().end()}; }

 private:
  std::string free_name() const;
};

/// Modules as children under names of your choice, which `add_module` gives them.
class ModuleDict : public Module {
 public:
  const Module& operator[](std::string_view name) const;
};

/// Feeds each child's outputs to the next.
class Sequential : public ModuleList {
 public:
  template <std::derived_from<Module>... Layers>
  explicit Sequential(const Layers&... layers) {
    (append(layers), ...);
  }
  Sequential() = default;

  Tensor forward(const Tensor& x) const override;
  Tensors forward_many(const Tensors& inputs) const override;
};

class Identity : public Module {
 public:
  Tensor forward(const Tensor& x) const override { return x; }
};

}  // namespace brim::nn
