#pragma once

#include "brim/nn/module.h"

namespace brim::nn {

/// `batchmean` is the sum over the size of the first axis.
enum class Reduction : uint8_t { none, mean, sum, batchmean };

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

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

/// Half the square of a difference up to `delta`, and beyond it a straight line.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

/// `huber_loss` with a delta of `beta`, over `beta`.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});

struct BCELossOptions {
  /// A factor for each element, which broadcasts.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
};

/// Of probabilities. A logarithm counts as no less than -100.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options = {});

struct BCEWithLogitsLossOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
  /// A factor for the positive part, which broadcasts.
  Tensor pos_weight = {};
};

/// `binary_cross_entropy` of the sigmoid of `input`, but accurate for any scores.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options = {});

struct KLDivLossOptions {
  Reduction reduction = Reduction::mean;
  /// The target holds log-probabilities too.
  bool log_target = false;
};

/// target * (log(target) - input). With `Reduction::batchmean`, the mean divergence of the samples.
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options = {});

struct CosineEmbeddingLossOptions {
  double margin = 0;
  Reduction reduction = Reduction::mean;
};

/// For a `target` of 1, one less the cosine of two vectors. For -1, by how much the cosine is above `margin`.
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const CosineEmbeddingLossOptions& options = {});

struct TripletMarginLossOptions {
  double margin = 1;
  double p = 2;
  double eps = 1e-6;
  /// The negative counts as near as it is to the anchor or to the positive.
  bool swap = false;
  Reduction reduction = Reduction::mean;
};

/// By how much the positive fails to be nearer to the anchor than the negative is, by `margin`.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options = {});

struct CTCLossOptions {
  int64_t blank = 0;
  /// The mean first divides each loss by the length of its target.
  Reduction reduction = Reduction::mean;
  /// A target that is too long for its input has a loss of 0, and not of infinity.
  bool zero_infinity = false;
};

/// Connectionist temporal classification: the negated log-probability of all the alignments of each target.
/// `log_probs` is (time, batch, classes). `targets` is (batch, length), or all of them one after another.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossOptions& options = {});

/// A loss as a module: `nn::MSELoss()(input, target)`. A tensor among its options becomes a buffer.
template <class Options, auto Function>
class Loss : public Module {
 public:
  explicit Loss(const Options& options = {});

  using Module::operator();
  template <std::derived_from<Tensor>... More>
  Tensor operator()(const Tensor& input, const Tensor& target, const More&... more) const {
    return (*this)(Tensors{input, target, more...})[0];
  }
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
struct BCELoss : Loss<BCELossOptions, binary_cross_entropy> {
  using Loss::Loss;
};
struct BCEWithLogitsLoss : Loss<BCEWithLogitsLossOptions, binary_cross_entropy_with_logits> {
  using Loss::Loss;
};
struct KLDivLoss : Loss<KLDivLossOptions, kl_div> {
  using Loss::Loss;
};
struct MSELoss : Loss<RegressionLossOptions, mse_loss> {
  using Loss::Loss;
};
struct L1Loss : Loss<RegressionLossOptions, l1_loss> {
  using Loss::Loss;
};
struct HuberLoss : Loss<HuberLossOptions, huber_loss> {
  using Loss::Loss;
};
struct SmoothL1Loss : Loss<SmoothL1LossOptions, smooth_l1_loss> {
  using Loss::Loss;
};
struct CosineEmbeddingLoss : Loss<CosineEmbeddingLossOptions, cosine_embedding_loss> {
  using Loss::Loss;
};
struct TripletMarginLoss : Loss<TripletMarginLossOptions, triplet_margin_loss> {
  using Loss::Loss;
};
struct CTCLoss : Loss<CTCLossOptions, ctc_loss> {
  using Loss::Loss;
};

}  // namespace brim::nn
