#include "brim/framework/util/check.h"
#include "commands.h"

namespace brim::cli {

std::string convert(const ConvertOptions& options) {
  check(detail::onnx::is_onnx_file(options.model), "{}: is no ONNX model", options.model);
  const nn::LoadedModule model = load(options.model);
  spare_model(options.output, options.model, model);
  detail::write_model(options.output, detail::onnx::trace_with_examples(model, parse_shapes(options.shapes, model)));
  return {};
}

}  // namespace brim::cli
