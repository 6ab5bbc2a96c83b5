#include <list>

#include "brim/framework/io/output_file.h"
#include "brim/framework/util/check.h"
#include "brim/graph/io/model_file.h"
#include "brim/graph/runtime/runner.h"
#include "commands.h"

namespace brim::cli {
namespace {

void check_file_count(const std::string& model, std::string_view kind, const std::vector<detail::NamedValue>& values,
                      size_t given) {
  if (values.size() == given) return;
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const detail::NamedValue& value : values) names.push_back(value.name);
  fail("{}: takes one {} file for each of ({}), and was given {}", model, kind, comma_separated(names), given);
}

}  // namespace

void require_own_file(const std::string& output, std::string_view role, const std::string& other) {
  check(!detail::overwrites(output, other), "{}: is the same file as {} {}; each output needs a file of its own",
        output, role, other);
}

detail::Dataflow on_device(detail::Dataflow flow, Device device) {
  detail::require_available(device);
  for (const detail::CellValue& read : flow.reads) read.cell->store(read.cell->load().to(device));
  return detail::placed_on(std::move(flow), device);
}

std::string run(const RunOptions& options) {
  const Device device(options.device);
  detail::ModelFile model = detail::read_model(options.model);
  check_file_count(options.model, "input", model.flow.inputs, options.inputs.size());
  check_file_count(options.model, "output (-o)", model.flow.outputs, options.outputs.size());
  for (auto output = options.outputs.begin(); output != options.outputs.end(); ++output) {
    require_own_file(*output, "the model", options.model);
    for (const std::string& input : options.inputs) require_own_file(*output, "the input", input);
    for (auto other = options.outputs.begin(); other != output; ++other)
      require_own_file(*output, "the output", *other);
  }

  const detail::Runner runner(on_device(std::move(model.flow), device));
  Tensors inputs;
  for (const std::string& path : options.inputs) inputs.push_back(load_npy(path).to(device));

  Tensors outputs;
  try {
    outputs = runner.call(inputs);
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
