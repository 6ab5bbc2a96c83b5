#pragma once

#include <span>

#include "brim/nn/module.h"

namespace brim {
namespace nn {

class LoadedModule;

/// An input as a model declares it.
struct InputInfo {
  std::string name;
  DType dtype;
  /// `any_size` where it is free. Of a .brim file, the sizes of its example. Nothing if not even the rank is known.
  std::optional<Ints> shape;
};

}  // namespace nn

namespace detail {
class LoadedModel;
const LoadedModel& model_of(const nn::LoadedModule& module);
}  // namespace detail

namespace nn {

/// A model from a .brim or an ONNX file. Its parameters have their original names, and require no gradient until
/// `requires_grad_()`. A .brim file's graph stays the eval-mode one. Any number of threads may call it at once.
class LoadedModule : public Module {
 public:
  /// Of a .brim file.
  explicit LoadedModule(const std::string& path);
  /// `name` is for messages.
  LoadedModule(std::shared_ptr<const detail::LoadedModel> model, const std::string& name);

  const std::vector<InputInfo>& inputs() const;
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  Tensor forward(const Tensor& x) const override { return (*this)(x); }
  Tensors forward_many(const Tensors& inputs) const override;
  /// A call with inputs and outputs by name.
  TensorDict run(const TensorDict& inputs) const;

  /// Writes a .brim file with the present weights.
  void save(const std::string& path) const;

  std::string extra_repr() const override;

 private:
  ExportOptions default_export_options() const override { return {input_names(), output_names()}; }

  /// The cell that now stands under each name of the file.
  Tensors present_cells() const;

  friend const detail::LoadedModel& detail::model_of(const LoadedModule& module);

  std::shared_ptr<const detail::LoadedModel> model_;
};

}  // namespace nn

/// Reads what `Module::export_to` wrote, or an ONNX model. Either runs as a graph.
nn::LoadedModule load(const std::string& path);
/// The same for a file's content, which it copies. An ONNX model must hold all its weights.
nn::LoadedModule load(std::span<const std::byte> content);

}  // namespace brim
