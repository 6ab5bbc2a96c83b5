#pragma once

#include "brim/nn/module.h"

namespace brim::nn {

enum class Reduction : uint8_t { none, mean, sum };

struct NllLossOptions {
  /// A factor for each class. The mean divides by the sum of the targets' factors.
  Tensor weight = {};
  /// Targets with this label add nothing, and do not count in the mean.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// `input` holds log-probabilities, as (classes) or (batch, classes, ...). `target` holds labels of any integer dtype,
/// and has the same shape without the classes.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options = {});

struct CrossEntropyOptions {
  Tensor weight = {};
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// `nll_loss` of the log-softmax of `input`. A floating `target` holds probabilities, in the shape of `input`.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

struct RegressionLossOptions {
  Reduction reduction = Reduction::mean;
};

// One of the two shapes must broadcast to the other, so (n, 1) against (n) is an error and not a loss over n x n pairs.
Tensor mse_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options = {});

/// A loss as a module: `nn::MSELoss()(input, target)`. A `weight` becomes a buffer.
template <class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
class Loss : public Module {
 public:
  explicit Loss(const Options& options = {});

  using Module::operator();
  Tensor operator()(const Tensor& input, const Tensor& target) const { return (*this)(Tensors{input, target})[0]; }
  Tensors forward_many(const Tensors& inputs) const override;

 private:
  Options options_;
};

struct NLLLoss : Loss<NllLossOptions, nll_loss> {
  using Loss::Loss;
};
struct CrossEntropyLoss : Loss<CrossEntropyOptions, cross_entropy> {
  using Loss::Loss;
};
struct MSELoss : Loss<RegressionLossOptions, mse_loss> {
  using Loss::Loss;
};
struct L1Loss : Loss<RegressionLossOptions, l1_loss> {
  using Loss::Loss;
};

}  // namespace brim::nn
