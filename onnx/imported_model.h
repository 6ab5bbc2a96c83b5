#pragma once

#include "brim/onnx/graph.h"
#include "brim/onnx/import.h"
#include "brim/onnx/model_bytes.h"

namespace brim::detail::onnx {

class ImportedModel final : public LoadedModel {
 public:
  ImportedModel(const ModelBytes& bytes, const ImportOptions& options);

  static const ImportedModel& of(const nn::LoadedModule& module) {
    return dynamic_cast<const ImportedModel&>(model_of(module));
  }

  Tensors call(const Tensors& given, const Tensors& cells, bool is_training) const override;
  ModelFile file(const nn::LoadedModule& module, const Tensors& /*cells*/) const override {
    return trace_with_examples(module);
  }

  Model model;
  Source source;

 private:
  std::vector<Id> cell_ids_;
};

/// As in "(batch, 3)".
std::string to_string(const std::vector<DeclaredInput::Axis>& shape);

}  // namespace brim::detail::onnx
