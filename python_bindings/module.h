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

/// Calls `make.operator()<Rank>()` for a rank from 1 to 3.
template <class Make>
auto with_rank(int rank, const Make& make) {
  using Result = decltype(make.template operator()<1>());
  if (rank == 1) return Result(make.template operator()<1>());
  return rank == 2 ? Result(make.template operator()<2>()) : Result(make.template operator()<3>());
}

}  // namespace brim::python
