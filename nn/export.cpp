#include <set>

#include "brim/framework/invoke.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/consistency.h"
#include "brim/graph/io/model_file.h"
#include "brim/graph/runtime/runner.h"
#include "brim/graph/trace/trace.h"
#include "brim/nn/module_state.h"

namespace brim::nn {
namespace {

/// Switches training flags off until it is destroyed.
class EvalScope {
 public:
  EvalScope() = default;
  ~EvalScope() {
    for (const Setting<bool>& flag : switched_) flag.set(true);
  }
  EvalScope(const EvalScope&) = delete;
  EvalScope& operator=(const EvalScope&) = delete;

  void add(const Setting<bool>& flag) {
    if (flag.get()) switched_.emplace_back(flag).set(false);
  }

 private:
  std::vector<Setting<bool>> switched_;
};

void rename(std::vector<detail::NamedValue>& values, const std::vector<std::string>& names, std::string_view option) {
  if (names.empty()) return;
  check(names.size() == values.size(), "export_to: {} has {} names, but needs {}", option, names.size(), values.size());
  std::set<std::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    check(!names[i].empty(), "export_to: {} has an empty name", option);
    check(seen.insert(names[i]).second, "export_to: {} has '{}' twice", option, names[i]);
    values[i].name = names[i];
  }
}

}  // namespace

void Module::export_to(const std::string& path, const Tensor& example, const ExportOptions& options) const {
  export_to(path, Tensors{example}, options);
}

void Module::export_to(const std::string& path, const Tensors& examples, const ExportOptions& options) const {
  const detail::ModelFile model = detail::trace_model(*this, examples, options);
  detail::run_long([&] { detail::write_model(path, model); });
}

void check_export(const Module& module, const Tensors& examples) {
  const detail::ModelFile model = detail::trace_model(module, examples, {});
  const auto can_be_saved = [](const detail::Node& node) {
    return detail::is_registered(std::string(node.op->name()));
  };
  if (!std::ranges::all_of(model.flow.nodes, can_be_saved)) return;  // `export_to` says so

  const auto untaped = no_grad();
  detail::Safetensors content = detail::model_content(model);
  for (auto& [name, tensor] : content.tensors) tensor = tensor.readable(tensor.dtype());
  Tensors found;
  for (const Tensor& example : examples) found.push_back(example.readable(example.dtype()));
  {
    const detail::CellJournal journal;
    found = detail::Runner(detail::parse_model("the export", content).flow).call(found);
  }

  EvalScope eval_scope;
  module.walk([&](const std::string& /*prefix*/, const Module::State& state) { eval_scope.add(state.training); });
  const detail::CellJournal journal;
  const detail::EagerScope eager;
  detail::check_same_outputs(module(examples), found, "in eval mode, the module and its export");
}

}  // namespace brim::nn

namespace brim::detail {

ModelFile trace_model(const nn::Module& module, const Tensors& examples, const nn::ExportOptions& options) {
  ModelFile model;
  nn::EvalScope eval_scope;
  module.walk([&](const std::string& prefix, const nn::Module::State& state) {
    eval_scope.add(state.training);
    for (const auto& [name, parameter] : state.parameters) model.state.push_back({prefix + name, parameter, true});
    for (const auto& [name, buffer] : state.buffers) model.state.push_back({prefix + name, buffer, false});
  });

  // Nodes traced with the tape off pass no gradient, and the loaded model could never be trained.
  const GradMode grad_mode(true);
  model.flow = trace([&](const Tensors& inputs) { return module(inputs); }, examples);

  const nn::ExportOptions defaults = module.default_export_options();
  nn::rename(model.flow.inputs, (options.input_names.empty() ? defaults : options).input_names, "input_names");
  nn::rename(model.flow.outputs, (options.output_names.empty() ? defaults : options).output_names, "output_names");
  return model;
}

}  // namespace brim::detail
