#include <algorithm>
#include <charconv>

#include "brim/framework/io/output_file.h"
#include "brim/framework/util/check.h"
#include "commands.h"

namespace brim::cli {

void require_own_file(const std::string& output, std::string_view role, const std::string& other) {
  check(!detail::overwrites(output, other), "{}: is the same file as {} {}; each output needs a file of its own",
        output, role, other);
}

void spare_model(const std::string& output, const std::string& path, const nn::LoadedModule& model) {
  require_own_file(output, "the model", path);
  if (!detail::onnx::is_onnx_file(path)) return;
  for (const std::string& data : detail::onnx::source_of(model).data_files)
    require_own_file(output, "the model's weights", data);
}

detail::onnx::ExampleShapes parse_shapes(const std::vector<std::string>& arguments, const nn::LoadedModule& model) {
  const std::vector<std::string> names = model.input_names();
  detail::onnx::ExampleShapes shapes;
  for (const std::string& argument : arguments) {
    const size_t split = argument.rfind('=');
    bool is_valid = split != std::string::npos;
    Ints sizes;
    for (const char *at = argument.data() + split + 1, *end = argument.data() + argument.size();
         is_valid && at < end;) {
      int64_t size = 0;
      const auto [next, error] = std::from_chars(at, end, size);
      is_valid = error == std::errc() && size >= 0 && (next == end || *next == ',');
      sizes.push_back(size);
      at = next + 1;
    }
    check(is_valid, "--shape '{}' is not like images=1,3,224,224", argument);
    const std::string name = argument.substr(0, split);
    check(std::ranges::count(names, name) > 0, "the model has no input '{}'; its inputs are {}", name,
          comma_separated(names));
    shapes[name] = sizes;
  }
  return shapes;
}

}  // namespace brim::cli
