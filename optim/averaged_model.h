#pragma once

#include <optional>

#include "brim/nn/module.h"

namespace brim::optim {

struct AveragingOptions {
  /// The share of an exponential moving average that stays at each update. With none, all updates count alike.
  std::optional<double> decay = {};
  /// Averages the floating buffers too, which are otherwise copied.
  bool use_buffers = false;
};

}  // namespace brim::optim

namespace brim::detail {
/// `count` is the cell that counts the updates.
void update_average(const nn::Module& average, const nn::Module& model, const Tensor& count,
                    const optim::AveragingOptions& options);
}  // namespace brim::detail

namespace brim::optim {

/// A copy of a model that holds an average of its weights: `AveragedModel ema(net, {.decay = 0.999})`.
template <std::derived_from<nn::Module> M>
class AveragedModel : public nn::Module {
 public:
  explicit AveragedModel(const M& model, const AveragingOptions& options = {})
      : n_averaged(add_buffer("n_averaged", Operand(0).to_tensor("AveragedModel", int64))),
        module(add_module("module", nn::deep_copy(model))),
        options_(options) {}

  /// The first call copies the weights. It can be part of a hybridized step.
  void update_parameters(const Module& model) const { detail::update_average(module, model, n_averaged, options_); }
  Tensors forward_many(const Tensors& inputs) const override { return module(inputs); }

  Buffer n_averaged;
  M module;

 private:
  AveragingOptions options_;
};

}  // namespace brim::optim
