#pragma once

#include "brim/nn/module.h"

namespace brim {
namespace detail {
class Runner;
struct StateEntry;
}  // namespace detail

namespace nn {

/// A model from a .brim file. Its parameters have their original names, and require no gradient until
/// `requires_grad_()`. Its graph stays the eval-mode one. Any number of threads may call it at once.
class LoadedModule : public Module {
 public:
  explicit LoadedModule(const std::string& path);

  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  Tensor forward(const Tensor& x) const override { return (*this)(x); }
  Tensors forward_many(const Tensors& inputs) const override;
  /// A call with inputs and outputs by name.
  TensorDict run(const TensorDict& inputs) const;

  /// Writes the graph again, with the present weights.
  void save(const std::string& path) const;

  std::string extra_repr() const override;

 private:
  ExportOptions default_export_options() const override { return {input_names(), output_names()}; }

  /// The cell that now stands under each name of the file.
  Tensors present_cells() const;

  std::shared_ptr<const detail::Runner> runner_;
  std::shared_ptr<const std::vector<detail::StateEntry>> entries_;
};

}  // namespace nn

/// Reads what `Module::export_to` wrote.
inline nn::LoadedModule load(const std::string& path) { return nn::LoadedModule(path); }

}  // namespace brim
