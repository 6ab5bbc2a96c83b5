#include <list>

#include "brim/framework/backend.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/util/check.h"
#include "commands.h"

namespace brim::cli {
namespace {

void check_file_count(const std::string& model, std::string_view kind, const std::vector<std::string>& names,
                      size_t given) {
  check(names.size() == given, "{}: takes one {} file for each of ({}), and was given {}", model, kind,
        comma_separated(names), given);
}

}  // namespace

std::string run(const RunOptions& options) {
  const Device device(options.device);
  detail::require_available(device);
  const nn::LoadedModule model = load(options.model);
  check_file_count(options.model, "input", model.input_names(), options.inputs.size());
  check_file_count(options.model, "output (-o)", model.output_names(), options.outputs.size());
  for (auto output = options.outputs.begin(); output != options.outputs.end(); ++output) {
    spare_model(*output, options.model, model);
    for (const std::string& input : options.inputs) require_own_file(*output, "the input", input);
    for (auto other = options.outputs.begin(); other != output; ++other)
      require_own_file(*output, "the output", *other);
  }

  model.to(device);
  Tensors inputs;
  for (const std::string& path : options.inputs) inputs.push_back(load_npy(path).to(device));

  Tensors outputs;
  try {
    outputs = model(inputs);
    detail::synchronize(device);
  } catch (const Error& error) {
    fail<Error>("{} on {}: {}", options.model, comma_separated(options.inputs), error.what());
  }
  std::list<detail::OutputFile> files;
  for (size_t i = 0; i < outputs.size(); ++i) {
    detail::OutputFile& file = files.emplace_back(options.outputs[i]);
    // NumPy has no bfloat16, and float32 holds every such number.
    detail::write_npy(file, outputs[i].dtype() == bfloat16 ? outputs[i].astype(float32) : outputs[i]);
    file.finish();
  }
  for (detail::OutputFile& file : files) file.commit();
  return {};
}

}  // namespace brim::cli
