#pragma once

#include <memory>

#include "brim/nn/module.h"
#include "convert.h"

namespace brim::python {

/// What a Python module or layer holds of C++: one type for all, since each bound class costs compile time.
struct Native {
  template <std::derived_from<nn::Module> Layer>
  Native(Layer layer) : module(std::make_shared<Layer>(std::move(layer))) {}
  explicit Native(std::shared_ptr<nn::Module> shared) : module(std::move(shared)) {}

  const nn::Module* operator->() const { return module.get(); }

  std::shared_ptr<nn::Module> module;
};

void bind_loading(nb::class_<Native>& type, nb::module_& scope);

}  // namespace brim::python
