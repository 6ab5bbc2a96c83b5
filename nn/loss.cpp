#include "brim/nn/loss.h"

#include "brim/nn/layers/layer_support.h"
#include "brim/ops/autocast.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/elementwise/masked_multiply.h"
#include "brim/ops/indexing.h"
#include "brim/ops/reduce.h"
#include "brim/ops/softmax.h"

namespace brim::nn {
namespace {

using detail::CalledFrom;
using detail::masked_multiply;
using detail::size_hints;

Tensor reduce(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

/// Checks the scores and the class weights, and returns the axis of the classes.
int class_axis_of(std::string_view op, const Tensor& input, const Tensor& weight) {
  check<TypeError>(is_floating(input.dtype()), "{}: the input must be floating, but is {}", op, input.dtype());
  check(input.ndim() > 0, "{}: the input must be (classes) or (batch, classes, ...), but is 0-d", op);
  const int axis = input.ndim() == 1 ? 0 : 1;
  detail::require_shape(op, "the weight", weight, {size_hints(input)[axis]});
  return axis;
}

Tensor widened(const Tensor& x) { return x.astype(compute_dtype(x.dtype())); }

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
  if (options.reduction != Reduction::mean) return reduce(losses, options.reduction);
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
  return reduce(-smoothed(sum(masked_multiply(logs, target), axis), logs, axis, options.label_smoothing),
                options.reduction);
}

/// Applies a penalty to each difference, in at least float32.
template <class Penalty>
Tensor regression_loss(std::string_view op, const Tensor& input, const Tensor& target, Reduction reduction,
                       const Penalty& penalty) {
  const Ints& a = size_hints(input);
  const Ints& b = size_hints(target);
  check(detail::sizes_agree(a, b) || detail::broadcasts_to(a, b) || detail::broadcasts_to(b, a),
        "{}: the input has shape {}, but the target has shape {}", op, a, b);
  const DType dtype = promote_types(input.dtype(), target.dtype());
  check<TypeError>(is_inexact(dtype), "{}: the input or the target must be floating, but they are {} and {}", op,
                   input.dtype(), target.dtype());
  return reduce(penalty(widened(input) - target), reduction).astype(detail::loss_dtype(real_dtype(dtype)));
}

template <class Layer, class Options>
void publish_loss(const char* layer, const char* name, Tensor (*function)(const Tensor&, const Tensor&, const Options&),
                  const char* doc) {
  constexpr bool has_weight = requires { Options::weight; };
  const std::string arguments = has_weight ? "weight, *" : "*";
  detail::publish(detail::Section::functional, name, "input, target, " + arguments, function, doc);
  detail::publish_layer<Layer, Options>(layer, arguments, doc).base = has_weight ? "WeightedLoss" : "Loss";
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

Tensor mse_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options) {
  return regression_loss("mse_loss", input, target, options.reduction, [](const Tensor& error) {
    return is_complex(error.dtype()) ? square(real(error)) + square(imag(error)) : square(error);
  });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const RegressionLossOptions& options) {
  return regression_loss("l1_loss", input, target, options.reduction, [](const Tensor& error) { return abs(error); });
}

template <class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
Loss<Options, Function>::Loss(const Options& options) : options_(options) {
  if constexpr (requires { options.weight; }) {
    if (options.weight.defined()) add_buffer("weight", std::exchange(options_.weight, Tensor()));
  }
}

template <class Options, Tensor (*Function)(const Tensor&, const Tensor&, const Options&)>
Tensors Loss<Options, Function>::forward_many(const Tensors& inputs) const {
  if (inputs.size() != 2) fail("{}: takes an input and a target, but got {} tensors", type_name(), inputs.size());
  Options options = options_;
  if constexpr (requires { options.weight; }) {
    options.weight = find_buffer("weight");
    if (!options.weight.defined()) options.weight = find_parameter("weight");
  }
  return {Function(inputs[0], inputs[1], options)};
}

template class Loss<NllLossOptions, nll_loss>;
template class Loss<CrossEntropyOptions, cross_entropy>;
template class Loss<RegressionLossOptions, mse_loss>;
template class Loss<RegressionLossOptions, l1_loss>;

BRIM_AT_STARTUP {
  detail::publish_spellings("reduction",
                            {{"none", Reduction::none}, {"mean", Reduction::mean}, {"sum", Reduction::sum}});
  publish_loss<NLLLoss>("NLLLoss", "nll_loss", nll_loss, "The negated log-probabilities of the target's labels.");
  publish_loss<CrossEntropyLoss>("CrossEntropyLoss", "cross_entropy", cross_entropy,
                                 "`nll_loss` of the log-softmax. A floating target holds probabilities.");
  publish_loss<MSELoss>("MSELoss", "mse_loss", mse_loss,
                        "The squared differences. One shape must broadcast to the other.");
  publish_loss<L1Loss>("L1Loss", "l1_loss", l1_loss,
                       "The absolute differences. One shape must broadcast to the other.");
}

}  // namespace brim::nn
