#include "brim/nn/layers/batch_norm.h"

#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/nn/support/layer_support.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/normalize.h"
#include "brim/ops/reduce.h"

namespace brim {
namespace {

/// One call of batch or instance normalisation.
struct ChannelNorm {
  std::string_view op;
  bool per_sample;
  bool use_input_stats;
  double eps;
  Operand momentum;
  Tensor running_mean, running_var, weight, bias;

  Tensor operator()(const Tensor& x) const {
    const detail::TracerScope scope(x);
    validate(x);
    const auto aligned = [&](const Tensor& values) { return detail::per_channel(values, x.ndim() - 2); };
    if (!use_input_stats) {
      return normalize_with(x, aligned(running_mean), aligned(running_var), eps, aligned(weight), aligned(bias));
    }
    Ints axes = detail::axis_range(2, x.ndim());
    if (!per_sample) axes.insert_at(0, 0);
    const Dim count = detail::count_along(x.shape(), axes);
    check(count.hint() != 1, "{}: statistics need more than 1 value per channel, but the input has shape {}", op,
          detail::size_hints(x));
    const Normalized result = normalize(x, axes, eps, aligned(weight), aligned(bias));
    if (running_mean.defined()) {
      // An empty batch says nothing about the statistics.
      const Tensor has_values = x.numel().to_tensor() > 0;
      const auto no_tape = no_grad();
      const detail::CellLock lock(detail::cells_of(std::array{running_mean, running_var}));
      track(running_mean, result.mean, has_values);
      track(running_var, result.variance * count / maximum(count - 1, 1), has_values);
    }
    return result.output;
  }

  void validate(const Tensor& x) const {
    const int least = per_sample ? 3 : 2;
    check(x.ndim() >= least, "{}: the input needs at least {} axes, but has shape {}", op, least,
          detail::size_hints(x));
    check<TypeError>(is_floating(x.dtype()), "{}: the input is {}, and must be floating", op, x.dtype());
    check(eps >= 0, "{}: eps {} must not be negative", op, eps);
    check(running_mean.defined() == running_var.defined(), "{}: give both running_mean and running_var, or neither",
          op);
    check(use_input_stats || running_mean.defined(), "{}: outside training it needs running_mean and running_var", op);
    const Ints channels{detail::size_hints(x)[1]};
    detail::require_shape(op, "running_mean", running_mean, channels);
    detail::require_shape(op, "running_var", running_var, channels);
    detail::require_shape(op, "the weight", weight, channels);
    detail::require_shape(op, "the bias", bias, channels);
  }

  void track(const Tensor& running, const Tensor& statistic, const Tensor& has_values) const {
    check(running.is_cell(), "{}: running statistics are updated, so they must be Buffers", op);
    const Tensor observed = reshape(per_sample ? mean(statistic, 0) : statistic, running.shape());
    running.assign(where(has_values, running + (observed - running) * momentum, running));
  }
};

}  // namespace

Tensor nn::batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                      const Tensor& bias, const BatchNormFunctionOptions& options) {
  return ChannelNorm{"batch_norm", false,       options.training, options.eps, options.momentum,
                     running_mean, running_var, weight,           bias}(x);
}

Tensor nn::instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                         const Tensor& bias, const InstanceNormFunctionOptions& options) {
  return ChannelNorm{
      "instance_norm", true, options.use_input_stats, options.eps, options.momentum, running_mean, running_var,
      weight,          bias}(x);
}

namespace detail {

ChannelNormLayer::ChannelNormLayer(int rank, int64_t num_features, const nn::BatchNormOptions& options)
    : ChannelNormLayer(false, rank, num_features, options) {}

ChannelNormLayer::ChannelNormLayer(int rank, int64_t num_features, const nn::InstanceNormOptions& options)
    : ChannelNormLayer(true, rank, num_features,
                       {options.eps, options.momentum, options.affine, options.track_running_stats}) {}

ChannelNormLayer::ChannelNormLayer(bool per_sample, int rank, int64_t num_features, const nn::BatchNormOptions& options)
    : name_(with_rank(per_sample ? "InstanceNorm" : "BatchNorm", rank)),
      per_sample_(per_sample),
      rank_(rank),
      num_features_(num_features),
      options_(options) {
  check(num_features > 0, "{}: num_features must be at least 1, but is {}", name_, num_features);
  if (options.affine) {
    add_parameter("weight", ones({num_features}));
    add_parameter("bias", zeros({num_features}));
  }
  if (options.track_running_stats) {
    add_buffer("running_mean", zeros({num_features}));
    add_buffer("running_var", ones({num_features}));
    add_buffer("num_batches_tracked", zeros({}, int64));
  }
}

Tensor ChannelNormLayer::forward(const Tensor& x) const {
  if (per_sample_) return on_batch(name_, x, rank_, [&](const Tensor& batch) { return normalize_batch(batch); });
  check(x.ndim() == rank_ + 2 || (rank_ == 1 && x.ndim() == 2), "{}: the input needs {}{} axes, but has shape {}",
        name_, rank_ == 1 ? "2 or " : "", rank_ + 2, size_hints(x));
  const TracerScope scope(x);
  return normalize_batch(x);
}

Tensor ChannelNormLayer::normalize_batch(const Tensor& x) const {
  require_size(name_, x, 1, num_features_, "channels");
  const bool use_input_stats = !options_.track_running_stats || training();
  // As in PyTorch, instance normalisation has the counter and leaves it at 0.
  const bool counts = !per_sample_ && options_.track_running_stats && use_input_stats;
  const Operand momentum =
      counts && !options_.momentum ? Operand(1.0 / (num_batches_tracked() + 1)) : options_.momentum.value_or(0);
  Tensor result = ChannelNorm{name_,          per_sample_,   use_input_stats, options_.eps, momentum,
                              running_mean(), running_var(), weight(),        bias()}(x);
  if (counts) num_batches_tracked() += 1;
  return result;
}

std::string ChannelNormLayer::extra_repr() const {
  const auto& [eps, momentum, affine, tracks] = options_;
  return per_sample_ ? arguments_text(num_features_, nn::InstanceNormOptions{eps, momentum.value_or(0), affine, tracks})
                     : arguments_text(num_features_, options_);
}

BRIM_AT_STARTUP {
  publish(Section::functional, "batch_norm", "input, running_mean=None, running_var=None, weight=None, bias=None",
          nn::batch_norm, "Normalises each channel. In training the running statistics must be Buffers or None.");
  publish(Section::functional, "instance_norm", "input, running_mean=None, running_var=None, weight=None, bias=None",
          nn::instance_norm, "Normalises each channel of each sample.");
  publish_ranks<nn::BatchNormNd, int64_t, nn::BatchNormOptions>(
      "BatchNorm", "num_features",
      "Normalises each channel over (batch, {}). With no `momentum`, the running statistics are the plain mean.");
  publish_ranks<nn::InstanceNormNd, int64_t, nn::InstanceNormOptions>(
      "InstanceNorm", "num_features", "Normalises each channel of each sample over ({}).");
}

}  // namespace detail
}  // namespace brim
