#pragma once

#include <optional>

#include "brim/nn/support/per_axis.h"
#include "brim/nn/support/weighted_layer.h"

// Normalisation across the features of each sample, which is the same in training and in eval mode.
namespace brim::nn {

/// Over the last axes of `x`, which have `normalized_shape`, as `weight` and `bias` do.
Tensor layer_norm(const Tensor& x, const Sizes& normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// x / sqrt(mean(x * x) + eps) * weight, over the same axes. `eps` is by default the machine epsilon of the arithmetic,
/// which for half types is float32's.
Tensor rms_norm(const Tensor& x, const Sizes& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});

/// Over each group of channels of `x`, which is (batch, channels, ...). `weight` and `bias` are (channels).
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public detail::WeightedLayer {
 public:
  explicit LayerNorm(const Sizes& normalized_shape, const LayerNormOptions& options = {});
  /// Without this, `LayerNorm({64})` could also mean a copy of `LayerNorm(64)`.
  template <size_t N>
  explicit LayerNorm(const int64_t (&sizes)[N], const LayerNormOptions& options = {})
      : LayerNorm(Ints(sizes, sizes + N), options) {}

  Tensor forward(const Tensor& x) const override { return layer_norm(x, normalized_shape_, weight(), bias(), eps_); }
  std::string extra_repr() const override;

 private:
  Ints normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps;
  bool elementwise_affine = true;
};

class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Sizes& normalized_shape, const RMSNormOptions& options = {});
  /// Without this, `RMSNorm({64})` could also mean a copy of `RMSNorm(64)`.
  template <size_t N>
  explicit RMSNorm(const int64_t (&sizes)[N], const RMSNormOptions& options = {})
      : RMSNorm(Ints(sizes, sizes + N), options) {}

  /// Undefined without `elementwise_affine`.
  Parameter weight() const { return find_parameter("weight"); }

  Tensor forward(const Tensor& x) const override { return rms_norm(x, normalized_shape_, weight(), eps_); }
  std::string extra_repr() const override;

 private:
  Ints normalized_shape_;
  std::optional<double> eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public detail::WeightedLayer {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  int64_t num_groups_;
  int64_t num_channels_;
  double eps_;
};

}  // namespace brim::nn
