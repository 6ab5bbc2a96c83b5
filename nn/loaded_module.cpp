#include "brim/nn/loaded_module.h"

#include <algorithm>
#include <map>

#include "brim/framework/util/check.h"
#include "brim/nn/support/loaded_model.h"

namespace brim::nn {
namespace {

/// Holds the cells of one layer of the exported model, whose computation is part of the graph.
class Weights : public Module {};

/// Each module that has been added, by its parent and its name.
using Children = std::map<std::pair<const Module*, std::string>, const Module*>;

const Module& child_named(const Module& parent, const std::string& name, Children& known) {
  const Module*& child = known[{&parent, name}];
  if (child == nullptr) {
    parent.add_module(name, Weights());
    child = parent.named_children().back().second.get();
  }
  return *child;
}

void add_at_path(const Module& root, const detail::StateEntry& entry, Children& known) {
  // Modules are walked recursively, so a file must not choose how deep that goes.
  constexpr int max_depth = 256;
  const std::string& path = entry.name;
  check(std::count(path.begin(), path.end(), '.') < max_depth, "a weight's name has over {} parts", max_depth);
  const Module* owner = &root;
  size_t start = 0;
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', start)) {
    owner = &child_named(*owner, path.substr(start, dot - start), known);
    start = dot + 1;
  }
  if (entry.is_parameter) {
    owner->add_parameter(path.substr(start), entry.cell);
  } else {
    owner->add_buffer(path.substr(start), entry.cell);
  }
}

}  // namespace

LoadedModule::LoadedModule(const std::string& path)
    : LoadedModule(detail::saved_model(detail::read_model(path)), path) {}

LoadedModule::LoadedModule(std::shared_ptr<const detail::LoadedModel> model, const std::string& name)
    : model_(std::move(model)) {
  try {
    Children known;
    for (const detail::StateEntry& entry : model_->state) add_at_path(*this, entry, known);
  } catch (const ValueError& error) {
    fail<FileError>("{}: the weights' names do not form a tree of modules: {}", name, error.what());
  }
  eval();
}

const std::vector<InputInfo>& LoadedModule::inputs() const { return model_->inputs; }
std::vector<std::string> LoadedModule::input_names() const { return model_->input_names(); }
std::vector<std::string> LoadedModule::output_names() const { return model_->output_names; }

Tensors LoadedModule::present_cells() const {
  const Named<Tensor> state = named_state();
  TensorDict by_name;
  Tensors cells;
  for (const detail::StateEntry& entry : model_->state) {
    // Unless members were added or removed, each is where it was.
    if (cells.size() < state.size() && state[cells.size()].first == entry.name) {
      cells.push_back(state[cells.size()].second);
      continue;
    }
    if (by_name.empty()) by_name = {state.begin(), state.end()};
    const auto found = by_name.find(entry.name);
    check(found != by_name.end(), "the model's graph reads '{}', which was removed", entry.name);
    cells.push_back(found->second);
  }
  return cells;
}

Tensors LoadedModule::forward_many(const Tensors& inputs) const {
  return model_->call(inputs, present_cells(), training());
}

void LoadedModule::save(const std::string& path) const {
  detail::write_model(path, model_->file(*this, present_cells()));
}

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
  for (size_t i = 0; i < results.size(); ++i) outputs[model_->output_names[i]] = results[i];
  return outputs;
}

std::string LoadedModule::extra_repr() const {
  return text("{} -> {}", comma_separated(input_names()), comma_separated(output_names()));
}

}  // namespace brim::nn
