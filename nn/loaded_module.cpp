#include "brim/nn/loaded_module.h"

#include <algorithm>

#include "brim/framework/check.h"
#include "brim/graph/model_file.h"
#include "brim/graph/runner.h"

namespace brim::nn {
namespace {

/// Holds the cells of one layer of the exported model, whose computation is part of the graph.
class Weights : public Module {};

const Module& child_named(const Module& parent, const std::string& name) {
  for (const auto& [known, child] : parent.named_children()) {
    if (known == name) return *child;
  }
  parent.add_module(name, Weights());
  return *parent.named_children().back().second;
}

void add_at_path(const Module& root, const detail::StateEntry& entry) {
  // Modules are walked recursively, so a file must not choose how deep that goes.
  constexpr int max_depth = 256;
  const std::string& path = entry.name;
  check(std::count(path.begin(), path.end(), '.') < max_depth, "a weight's name has over {} parts", max_depth);
  const Module* owner = &root;
  size_t start = 0;
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', start)) {
    owner = &child_named(*owner, path.substr(start, dot - start));
    start = dot + 1;
  }
  if (entry.is_parameter) {
    owner->add_parameter(path.substr(start), entry.cell);
  } else {
    owner->add_buffer(path.substr(start), entry.cell);
  }
}

std::vector<std::string> names_of(const std::vector<detail::NamedValue>& values) {
  std::vector<std::string> names(values.size());
  std::transform(values.begin(), values.end(), names.begin(), [](const auto& value) { return value.name; });
  return names;
}

}  // namespace

LoadedModule::LoadedModule(const std::string& path) {
  detail::ModelFile model = detail::read_model(path);
  try {
    for (const detail::StateEntry& entry : model.state) add_at_path(*this, entry);
  } catch (const ValueError& error) {
    fail<FileError>("{}: the weights' names do not form a tree of modules: {}", path, error.what());
  }
  runner_ = std::make_shared<const detail::Runner>(std::move(model.flow));
  eval();
}

std::vector<std::string> LoadedModule::input_names() const { return names_of(runner_->flow().inputs); }
std::vector<std::string> LoadedModule::output_names() const { return names_of(runner_->flow().outputs); }

Tensors LoadedModule::forward_many(const Tensors& inputs) const { return runner_->call(inputs); }

TensorDict LoadedModule::run(const TensorDict& inputs) const {
  const std::vector<std::string> names = input_names();
  for (const auto& [name, input] : inputs) {
    if (std::find(names.begin(), names.end(), name) != names.end()) continue;
    fail("run: the model has no input '{}'; its inputs are {}", name, comma_separated(names));
  }
  Tensors arguments;
  for (const std::string& name : names) {
    check(inputs.contains(name), "run: the input '{}' is missing", name);
    arguments.push_back(inputs.at(name));
  }
  const Tensors results = (*this)(arguments);
  TensorDict outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs[runner_->flow().outputs[i].name] = results[i];
  return outputs;
}

std::string LoadedModule::extra_repr() const {
  return text("{} -> {}", comma_separated(input_names()), comma_separated(output_names()));
}

}  // namespace brim::nn
