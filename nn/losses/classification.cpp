// Losses of probabilities, or of the scores behind them.

#include "brim/nn/losses/loss_support.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/indexing.h"
#include "brim/ops/softmax.h"

namespace brim::nn {
namespace {

using detail::CalledFrom;
using detail::masked_multiply;
using detail::reduce_losses;
using detail::size_hints;
using detail::widened;

/// Checks the scores and the class weights, and returns the axis of the classes.
int class_axis_of(std::string_view op, const Tensor& input, const Tensor& weight) {
  check<TypeError>(is_floating(input.dtype()), "{}: the input must be floating, but is {}", op, input.dtype());
  check(input.ndim() > 0, "{}: the input must be (classes) or (batch, classes, ...), but is 0-d", op);
  const int axis = input.ndim() == 1 ? 0 : 1;
  detail::require_shape(op, "the weight", weight, {size_hints(input)[axis]});
  return axis;
}

Tensor weighted(const Tensor& log_probabilities, int axis, const Tensor& weight) {
  if (!weight.defined()) return log_probabilities;
  return masked_multiply(log_probabilities, detail::per_channel(weight, log_probabilities.ndim() - axis - 1));
}

/// Mixes the log-likelihood of the targets with that of a uniform distribution.
Tensor smoothed(const Tensor& likelihood, const Tensor& weighted_logs, int axis, double smoothing) {
  if (smoothing == 0) return likelihood;
  return masked_multiply(likelihood, 1 - smoothing) + mean(weighted_logs, axis) * smoothing;
}

Tensor loss_of_labels(CalledFrom caller, const Tensor& log_probabilities, int axis, const Tensor& target,
                      const CrossEntropyOptions& options) {
  const std::string_view op = caller == CalledFrom::nll_loss ? "nll_loss" : "cross_entropy";
  check<TypeError>(is_integer(target.dtype()), "{}: labels must be integers, but are {}", op, target.dtype());
  Shape column = log_probabilities.shape();
  column[axis] = 1;
  Shape samples = column;
  samples.erase_at(axis);
  detail::require_shape(op, "the target", target, samples.hints());

  const Tensor labels = target.astype(int64);
  const Tensor counts = labels != options.ignore_index;
  const Tensor safe_labels = where(counts, labels, 0);
  const Tensor logs = weighted(log_probabilities, axis, options.weight);
  // Reshaping to the input's sizes keeps a graph from broadcasting a later target of another size.
  const Tensor picked = reshape(detail::take_labels(logs, reshape(safe_labels, column), axis, caller), samples);
  const Tensor losses = where(counts, -smoothed(picked, logs, axis, options.label_smoothing), 0);
  if (options.reduction != Reduction::mean) return reduce_losses(losses, options.reduction);
  if (!options.weight.defined()) return sum(losses) / sum(counts);
  const Tensor weights = detail::take_labels(widened(options.weight), flatten(safe_labels), 0, caller);
  return sum(losses) / sum(where(flatten(counts), weights, 0));
}

Tensor loss_of_probabilities(const Tensor& log_probabilities, int axis, const Tensor& target,
                             const CrossEntropyOptions& options) {
  check(detail::sizes_agree(size_hints(target), size_hints(log_probabilities)),
        "cross_entropy: a {} target holds probabilities and needs the input's shape {}, but has shape {}; labels must "
        "be integers",
        target.dtype(), size_hints(log_probabilities), size_hints(target));
  check(options.ignore_index < 0, "cross_entropy: ignore_index needs labels as the target, not probabilities");
  const Tensor logs = weighted(log_probabilities, axis, options.weight);
  return reduce_losses(-smoothed(sum(masked_multiply(logs, target), axis), logs, axis, options.label_smoothing),
                       options.reduction);
}

/// A factor must not make more losses than there are elements.
Tensor scaled_by(std::string_view op, const Tensor& losses, std::string_view name, const Tensor& factor) {
  if (!factor.defined()) return losses;
  check(detail::broadcasts_to(size_hints(factor), size_hints(losses)),
        "{}: {} has shape {}, which does not broadcast to {}", op, name, size_hints(factor), size_hints(losses));
  return masked_multiply(losses, factor);
}

}  // namespace

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  const detail::TracerScope scope(input);
  const int axis = class_axis_of("nll_loss", input, options.weight);
  return loss_of_labels(CalledFrom::nll_loss, widened(input), axis, target,
                        {options.weight, options.ignore_index, options.reduction})
      .astype(detail::loss_dtype(input.dtype()));
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const detail::TracerScope scope(input);
  const int axis = class_axis_of("cross_entropy", input, options.weight);
  check(options.label_smoothing >= 0 && options.label_smoothing <= 1,
        "cross_entropy: label_smoothing must be between 0 and 1, but is {}", options.label_smoothing);
  const Tensor logs = log_softmax(widened(input), axis);
  const Tensor loss = is_floating(target.dtype())
                          ? loss_of_probabilities(logs, axis, target, options)
                          : loss_of_labels(CalledFrom::cross_entropy, logs, axis, target, options);
  return loss.astype(detail::loss_dtype(input.dtype()));
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy";
  return detail::elementwise_loss(op, input, target, options.reduction, [&](const Tensor& given, const Tensor& y) {
    const Tensor p = detail::checked(
        given, (given >= 0) & (given <= 1),
        "binary_cross_entropy: an input is not between 0 and 1; for scores, use binary_cross_entropy_with_logits");
    const Tensor fixed = p.detach();
    // The clipped logarithms are flat at 0 and 1, so the slope comes from a term of its own, and is bounded there.
    const Tensor value = -y * maximum(log(fixed), -100) - (1 - y.astype(p.dtype())) * maximum(log1p(-fixed), -100);
    const Tensor slope = (p - y) / maximum(p * (1 - p), 1e-12);
    return scaled_by(op, value + (p - fixed) * (slope + slope.detach()) / 2, "the weight", options.weight);
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  return detail::elementwise_loss(op, input, target, options.reduction, [&](const Tensor& x, const Tensor& given) {
    const Tensor y = given.astype(promote_types(x.dtype(), given.dtype()));
    const Tensor positive = scaled_by(op, masked_multiply(logaddexp(-x, 0), y), "pos_weight", options.pos_weight);
    return scaled_by(op, positive + masked_multiply(logaddexp(x, 0), 1 - y), "the weight", options.weight);
  });
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options) {
  return detail::elementwise_loss(
      "kl_div", input, target, options.reduction, [&](const Tensor& x, const Tensor& given) {
        const Tensor y = widened(given);
        const Tensor probabilities = options.log_target ? exp(y) : y;
        const Tensor is_absent = probabilities == 0;
        return probabilities * where(is_absent, 0, (options.log_target ? y : log(where(is_absent, 1, y))) - x);
      });
}

template class Loss<NllLossOptions, nll_loss>;
template class Loss<CrossEntropyOptions, cross_entropy>;
template class Loss<BCELossOptions, binary_cross_entropy>;
template class Loss<BCEWithLogitsLossOptions, binary_cross_entropy_with_logits>;
template class Loss<KLDivLossOptions, kl_div>;

BRIM_AT_STARTUP {
  using namespace detail;
  publish_spellings("reduction", {{"none", Reduction::none},
                                  {"mean", Reduction::mean},
                                  {"sum", Reduction::sum},
                                  {"batchmean", Reduction::batchmean}});
  constexpr auto inputs = "input, target";
  publish_loss<NLLLoss, NllLossOptions>("NLLLoss", "nll_loss", nll_loss, inputs, "weight, *",
                                        "The negated log-probabilities of the target's labels.");
  publish_loss<CrossEntropyLoss, CrossEntropyOptions>(
      "CrossEntropyLoss", "cross_entropy", cross_entropy, inputs, "weight, *",
      "`nll_loss` of the log-softmax. A floating target holds probabilities.");
  publish_loss<BCELoss, BCELossOptions>("BCELoss", "binary_cross_entropy", binary_cross_entropy, inputs, "weight, *",
                                        "-target * log(input) - (1 - target) * log(1 - input), for probabilities.");
  publish_loss<BCEWithLogitsLoss, BCEWithLogitsLossOptions>(
      "BCEWithLogitsLoss", "binary_cross_entropy_with_logits", binary_cross_entropy_with_logits, inputs, "weight, *",
      "`binary_cross_entropy` of the sigmoid of the input, but accurate for any scores.");
  publish_loss<KLDivLoss, KLDivLossOptions>("KLDivLoss", "kl_div", kl_div, inputs, "*",
                                            "target * (log(target) - input)");
}

}  // namespace brim::nn
