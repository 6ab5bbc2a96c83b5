#pragma once

#include "convert.h"

namespace brim::python {

/// Where things are bound. `brim` re-exports all of `root`.
struct Scopes {
  nb::module_ root;
  nb::module_ functional;  // brim.nn.functional
  nb::module_ detail;      // for the package's own Python code
  nb::class_<Handle> tensor;

  /// Binds a function whose first argument is a tensor, and the method of the same name.
  template <class Function, class... Extra>
  void function_and_method(const char* name, const Function& function, const nb::arg& first, const Extra&... extra) {
    root.def(name, function, first, extra...);
    tensor.def(name, function, extra...);
  }
};

nb::class_<Handle> declare_tensor(nb::module_& root);

void bind_dtype(Scopes& scopes);
void bind_dim(Scopes& scopes);
void bind_tensor(Scopes& scopes);
void bind_operators(Scopes& scopes);
void bind_arrays(Scopes& scopes);
void bind_indexing(Scopes& scopes);
void bind_functions(Scopes& scopes);
void bind_autograd(Scopes& scopes);
void bind_graph(Scopes& scopes);
void bind_watching(Scopes& scopes);
void bind_module(Scopes& scopes);
void bind_catalog(Scopes& scopes);
void bind_pad(Scopes& scopes);
void bind_training(Scopes& scopes);
void bind_runtime(Scopes& scopes);
void bind_files(Scopes& scopes);

/// Calls `function`, and tells `listener` of each frame that it enters and each line that is about to run.
/// Returns its result, and whether every line was seen, which a debugger can prevent.
nb::tuple call_with_hook(nb::handle listener, nb::handle function);

}  // namespace brim::python
