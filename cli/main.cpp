#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <optional>

#include "brim/framework/error.h"
#include "brim/framework/plugin.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/graph/io/describe.h"
#include "commands.h"

namespace brim::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

int report(const std::string& message, int status) {
  std::cerr << "brim: " << detail::escape_controls(message) << '\n';
  return status;
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs, inspects, times and converts .brim and ONNX models.", "brim");
  app.set_version_flag("--version", "brim " BRIM_VERSION);
  app.require_subcommand(0, 1);
  std::optional<int> threads;
  const auto add_command = [&](const char* name, const char* description, std::string& model) {
    CLI::App* command = app.add_subcommand(name, description);
    command->add_option("model", model, "The .brim or ONNX file")->required();
    command->fallthrough();
    return command;
  };
  const auto add_shapes = [](CLI::App* command, std::vector<std::string>& shapes) {
    command->add_option("--shape", shapes, "An input's shape, as in images=1,3,224,224; once for each")
        ->allow_extra_args(false);
  };
  app.add_option("--threads", threads, "The number of threads; by default one per processor");
  std::vector<std::string> plugins;
  app.add_option("--plugin", plugins, "A shared library of operators that the model needs; once for each")
      ->allow_extra_args(false);

  RunOptions run_options;
  CLI::App* run_command = add_command("run", "Run a model on .npy files", run_options.model);
  run_command->add_option("inputs", run_options.inputs, "One .npy file per input of the model");
  run_command->add_option("-o,--output", run_options.outputs, "The .npy file to write; once per output of the model")
      ->required()
      ->allow_extra_args(false);
  run_command->add_option("--device", run_options.device, "cpu or cuda")->capture_default_str();

  InspectOptions inspect_options;
  CLI::App* inspect_command = add_command("inspect", "Print a model's weights and graph", inspect_options.model);
  CLI::Option* json = inspect_command->add_flag("--json", inspect_options.json, "The graph as the file stores it");
  inspect_command->add_flag("--dot", inspect_options.dot, "The graph for Graphviz")->excludes(json);
  add_shapes(inspect_command, inspect_options.shapes);

  BenchOptions bench_options;
  CLI::App* bench_command = add_command("bench", "Time a model at its example's shapes", bench_options.model);
  bench_command->add_option("--profile", bench_options.profile, "Write one call's kernels to this Chrome trace");
  bench_command->add_option("--seconds", bench_options.seconds, "How long to measure")->capture_default_str();
  bench_command->add_option("--device", bench_options.device, "cpu or cuda")->capture_default_str();
  add_shapes(bench_command, bench_options.shapes);

  ConvertOptions convert_options;
  CLI::App* convert_command = add_command("convert", "Write an ONNX model as a .brim file", convert_options.model);
  convert_command->add_option("output", convert_options.output, "The .brim file to write")->required();
  add_shapes(convert_command, convert_options.shapes);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command (run, inspect, bench or convert)");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(std::string(error.what()) + "; see brim --help", usage_status);
  }

  if (threads) set_num_threads(*threads);
  for (const std::string& path : plugins) load_plugin(path);
  const auto untaped = no_grad();
  if (*run_command) std::cout << run(run_options);
  if (*inspect_command) std::cout << inspect(inspect_options);
  if (*bench_command) std::cout << bench(bench_options);
  if (*convert_command) std::cout << convert(convert_options);
  return std::cout.flush() ? 0 : report("cannot write to standard output", failure_status);
}

}  // namespace
}  // namespace brim::cli

int main(int argc, char** argv) {
  // A write past the limit on file size then fails like any other, and its temporary file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return brim::cli::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    return brim::cli::report(error.what(), brim::cli::failure_status);
  }
}
