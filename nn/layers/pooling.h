#pragma once

#include "brim/nn/layers/per_axis.h"
#include "brim/nn/module.h"

namespace brim::nn {

struct MaxPoolOptions {
  /// By default the kernel size.
  Sizes stride = {};
  Sizes padding = 0;
  Sizes dilation = 1;
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  /// By default the kernel size.
  Sizes stride = {};
  Sizes padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

// `x` is (batch, channels, spatial...), or the same with no batch axis.

Tensor max_pool1d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});

Tensor avg_pool1d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options = {});

Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis<Dim>& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis<Dim>& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const PerAxis<Dim>& output_size);

template <int Rank>
class MaxPoolNd : public Module {
 public:
  explicit MaxPoolNd(const Sizes& kernel_size, MaxPoolOptions options = {});
  /// Without this, `MaxPool1d({2})` could also mean a copy of `MaxPool1d(2)`.
  template <size_t N>
  explicit MaxPoolNd(const int64_t (&sizes)[N], const MaxPoolOptions& options = {})
      : MaxPoolNd(Ints(sizes, sizes + N), options) {}

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  Sizes kernel_size_;
  MaxPoolOptions options_;
};

template <int Rank>
class AvgPoolNd : public Module {
 public:
  explicit AvgPoolNd(const Sizes& kernel_size, AvgPoolOptions options = {});
  /// Without this, `AvgPool1d({2})` could also mean a copy of `AvgPool1d(2)`.
  template <size_t N>
  explicit AvgPoolNd(const int64_t (&sizes)[N], const AvgPoolOptions& options = {})
      : AvgPoolNd(Ints(sizes, sizes + N), options) {}

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  Sizes kernel_size_;
  AvgPoolOptions options_;
};

template <int Rank>
class AdaptiveAvgPoolNd : public Module {
 public:
  explicit AdaptiveAvgPoolNd(const Sizes& output_size);
  /// Without this, `AdaptiveAvgPool1d({1})` could also mean a copy of `AdaptiveAvgPool1d(1)`.
  template <size_t N>
  explicit AdaptiveAvgPoolNd(const int64_t (&sizes)[N]) : AdaptiveAvgPoolNd(Ints(sizes, sizes + N)) {}

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  Ints output_size_;
};

using MaxPool1d = MaxPoolNd<1>;
using MaxPool2d = MaxPoolNd<2>;
using MaxPool3d = MaxPoolNd<3>;
using AvgPool1d = AvgPoolNd<1>;
using AvgPool2d = AvgPoolNd<2>;
using AvgPool3d = AvgPoolNd<3>;
using AdaptiveAvgPool1d = AdaptiveAvgPoolNd<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPoolNd<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPoolNd<3>;

}  // namespace brim::nn
