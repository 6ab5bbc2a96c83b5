// `load` takes both formats, so it is defined above both.

#include "brim/framework/io/file.h"
#include "brim/onnx/import.h"

namespace brim {
namespace {

/// As a .brim file's is.
nn::LoadedModule ready_to_serve(nn::LoadedModule module) {
  module.eval();
  module.requires_grad_(false);
  module.hybridize();
  return module;
}

}  // namespace

nn::LoadedModule load(const std::string& path) {
  return detail::onnx::is_onnx_file(path) ? ready_to_serve(detail::onnx::import_file({path})) : nn::LoadedModule(path);
}

nn::LoadedModule load(std::span<const std::byte> content) {
  const std::string_view bytes(reinterpret_cast<const char*>(content.data()), content.size());
  if (detail::onnx::is_onnx("", bytes)) return ready_to_serve(detail::onnx::import_bytes(bytes, {}));
  detail::InputFile file("the model in memory", bytes);
  return nn::LoadedModule(detail::saved_model(detail::parse_model(file.path(), detail::read_safetensors(file))),
                          file.path());
}

}  // namespace brim
