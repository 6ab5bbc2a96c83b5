// The extension module, brim._core.

#include "bindings.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro chooses the signature
NB_MODULE(_core, root) {
  using namespace brim::python;
  // Objects that are alive when the interpreter exits are no fault.
  nb::set_leak_warnings(false);
  root.doc() = "Brim's compiled core. Import `brim` instead.";

  Scopes scopes{root, root.def_submodule("functional"), root.def_submodule("detail"), declare_tensor(root)};
  for (const auto bind :
       {bind_runtime, bind_files, bind_dtype, bind_dim, bind_tensor, bind_operators, bind_arrays, bind_indexing,
        bind_functions, bind_autograd, bind_graph, bind_watching, bind_module, bind_catalog, bind_pad, bind_training}) {
    bind(scopes);
  }

  nb::list names;
  for (const auto& [name, value] : nb::cast<nb::dict>(root.attr("__dict__"))) {
    if (nb::str(name).c_str()[0] != '_' && !PyModule_Check(value.ptr())) names.append(name);
  }
  root.attr("__all__") = names;
}
