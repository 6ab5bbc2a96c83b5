// Models from .brim and ONNX files.

#include "brim/framework/runtime/long_work.h"
#include "brim/onnx/converter.h"
#include "brim/onnx/import.h"
#include "module.h"

namespace brim::python {
namespace {

namespace onnx = detail::onnx;
using Words = std::vector<std::string>;

const nn::LoadedModule& as_loaded(const Native& self) { return dynamic_cast<const nn::LoadedModule&>(*self.module); }
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

Native loaded_by(const std::function<nn::LoadedModule()>& read) {
  std::optional<Native> loaded;
  detail::run_long([&] { loaded.emplace(read()); });
  return *loaded;
}

Native load_saved(nb::handle source) {
  if (!nb::isinstance<nb::bytes>(source))
    return loaded_by([path = from<Path>(source)] { return nn::LoadedModule(path); });
  const std::string_view bytes = view_of(nb::borrow<nb::bytes>(source));
  return loaded_by([&] { return load(std::as_bytes(std::span(bytes))); });
}

/// A weight's name must be none of the attributes that Python's modules have, at the top and below it.
Native import_onnx(nb::handle source, const Words& top, const Words& below, const nb::list& initializers) {
  onnx::ImportOptions options{.is_reserved = [&](const std::string& name, bool is_first) {
    return std::ranges::binary_search(is_first ? top : below, name);
  }};
  for (const nb::handle pair : initializers)
    options.initializers.emplace_back(from<std::string>(pair[0]), from<Tensor>(pair[1]));
  if (nb::isinstance<nb::bytes>(source))
    return loaded_by([&, bytes = view_of(nb::borrow<nb::bytes>(source))] { return import_bytes(bytes, options); });
  options.path = from<Path>(source);
  return loaded_by([&] { return import_file(options); });
}

nb::tuple onnx_source(const Native& self) {
  const onnx::Source& source = onnx::source_of(as_loaded(self));
  nb::list initializers;
  for (const auto& [name, tensor] : source.initializers) initializers.append(nb::make_tuple(name, tensor));
  return nb::make_tuple(nb::bytes(source.skeleton.data(), source.skeleton.size()), initializers);
}

}  // namespace

void bind_loading(nb::class_<Native>& type, nb::module_& scope) {
  type.def_static("load", load_saved)
      .def_static("import_onnx", import_onnx)
      .def("onnx_source", onnx_source)
      .def("save", [](const Native& self, const Path& path) { as_loaded(self).save(path); })
      .def("input_names", [](const Native& self) { return as_loaded(self).input_names(); })
      .def("input_dtype", [](const Native& self, size_t i) { return as_loaded(self).inputs().at(i).dtype; })
      .def("output_names", [](const Native& self) { return as_loaded(self).output_names(); })
      .def("run", [](const Native& self, const TensorDict& inputs) { return as_loaded(self).run(inputs); });
  scope.def("is_onnx", [](nb::handle source) {
    return nb::isinstance<nb::bytes>(source) ? onnx::is_onnx("", view_of(nb::borrow<nb::bytes>(source)))
                                             : onnx::is_onnx_file(from<Path>(source));
  });
  scope.def("imported_operators", onnx::imported_operators);
}

}  // namespace brim::python
