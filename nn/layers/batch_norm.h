#pragma once

#include <optional>

#include "brim/nn/support/weighted_layer.h"

// Normalisation of each channel, with statistics that can be tracked for later use.
namespace brim::nn {

struct BatchNormFunctionOptions {
  /// Uses the batch's statistics, and moves the running ones, if given, towards them.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// `x` is (batch, channels, ...). The other tensors are (channels) or undefined; the running statistics are cells.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormFunctionOptions& options = {});

struct InstanceNormFunctionOptions {
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// The same with statistics for each sample.
Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {}, const Tensor& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {},
                     const InstanceNormFunctionOptions& options = {});

struct BatchNormOptions {
  double eps = 1e-5;
  /// With `std::nullopt`, the running statistics are the plain average over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

}  // namespace brim::nn

namespace brim::detail {

class ChannelNormLayer : public WeightedLayer {
 public:
  // Undefined unless `track_running_stats` is set.
  Buffer running_mean() const { return find_buffer("running_mean"); }
  Buffer running_var() const { return find_buffer("running_var"); }
  Buffer num_batches_tracked() const { return find_buffer("num_batches_tracked"); }

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 protected:
  ChannelNormLayer(int rank, int64_t num_features, const nn::BatchNormOptions& options);
  ChannelNormLayer(int rank, int64_t num_features, const nn::InstanceNormOptions& options);
  ChannelNormLayer(const ChannelNormLayer&) = default;
  ChannelNormLayer(ChannelNormLayer&&) = default;
  ChannelNormLayer& operator=(const ChannelNormLayer&) = default;
  ChannelNormLayer& operator=(ChannelNormLayer&&) = default;  // NOLINT(performance-noexcept-move-constructor)

 private:
  ChannelNormLayer(bool per_sample, int rank, int64_t num_features, const nn::BatchNormOptions& options);
  Tensor normalize_batch(const Tensor& x) const;

  std::string name_;
  bool per_sample_;
  int rank_;
  int64_t num_features_;
  nn::BatchNormOptions options_;
};

}  // namespace brim::detail

namespace brim::nn {

/// Takes (batch, channels) and `Rank` spatial axes. BatchNorm1d also takes none.
template <int Rank>
class BatchNormNd : public detail::ChannelNormLayer {
 public:
  explicit BatchNormNd(int64_t num_features, const BatchNormOptions& options = {})
      : ChannelNormLayer(Rank, num_features, options) {}
};

/// Takes `Rank` spatial axes after the channels, with or without a batch axis.
template <int Rank>
class InstanceNormNd : public detail::ChannelNormLayer {
 public:
  explicit InstanceNormNd(int64_t num_features, const InstanceNormOptions& options = {})
      : ChannelNormLayer(Rank, num_features, options) {}
};

using BatchNorm1d = BatchNormNd<1>;
using BatchNorm2d = BatchNormNd<2>;
using BatchNorm3d = BatchNormNd<3>;
using InstanceNorm1d = InstanceNormNd<1>;
using InstanceNorm2d = InstanceNormNd<2>;
using InstanceNorm3d = InstanceNormNd<3>;

}  // namespace brim::nn
