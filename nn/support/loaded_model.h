#pragma once

#include "brim/graph/io/model_file.h"
#include "brim/nn/loaded_module.h"

namespace brim::detail {

/// What a `LoadedModule` computes. It is given the cells that now stand under the names of `state`.
class LoadedModel {
 public:
  virtual ~LoadedModel() = default;

  virtual Tensors call(const Tensors& given, const Tensors& cells, bool is_training) const = 0;
  virtual ModelFile file(const nn::LoadedModule& module, const Tensors& cells) const = 0;

  std::vector<std::string> input_names() const;

  std::vector<nn::InputInfo> inputs;
  std::vector<std::string> output_names;
  std::vector<StateEntry> state;
};

std::shared_ptr<const LoadedModel> saved_model(ModelFile file);

}  // namespace brim::detail
