#pragma once

#include "brim/nn/module.h"
#include "brim/nn/support/per_axis.h"
#include "brim/ops/max_pool.h"

namespace brim::nn {

struct MaxPoolOptions {
  /// By default the kernel size.
  Sizes stride = {};
  Sizes padding = 0;
  Sizes dilation = 1;
  bool ceil_mode = false;
  /// Gives a layer a second output: the indices, as in `Pooled`.
  bool return_indices = false;
};

struct MaxUnpoolOptions {
  /// By default the kernel size.
  Sizes stride = {};
  Sizes padding = 0;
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

Pooled max_pool1d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Pooled max_pool2d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});
Pooled max_pool3d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options = {});

// These put each element at its index, among zeros. `output_size` has the spatial sizes, or the whole shape.
Tensor max_unpool1d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size,
                    const MaxUnpoolOptions& options = {}, const PerAxis<Dim>& output_size = {});
Tensor max_unpool2d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size,
                    const MaxUnpoolOptions& options = {}, const PerAxis<Dim>& output_size = {});
Tensor max_unpool3d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size,
                    const MaxUnpoolOptions& options = {}, const PerAxis<Dim>& output_size = {});

Tensor adaptive_max_pool1d(const Tensor& x, const PerAxis<Dim>& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis<Dim>& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const PerAxis<Dim>& output_size);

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
  Tensors forward_many(const Tensors& inputs) const override;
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

template <int Rank>
class AdaptiveMaxPoolNd : public Module {
 public:
  explicit AdaptiveMaxPoolNd(const Sizes& output_size, bool return_indices = false);

  Tensors forward_many(const Tensors& inputs) const override;
  std::string extra_repr() const override { return "output_size=" + brim::to_string(output_size_); }

 private:
  Ints output_size_;
  bool return_indices_;
};

/// Takes the values, the indices, and perhaps the output's size as a tensor.
template <int Rank>
class MaxUnpoolNd : public Module {
 public:
  explicit MaxUnpoolNd(Sizes kernel_size, MaxUnpoolOptions options = {})
      : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

  Tensors forward_many(const Tensors& inputs) const override;
  std::string extra_repr() const override;

 private:
  Sizes kernel_size_;
  MaxUnpoolOptions options_;
};

using AdaptiveMaxPool1d = AdaptiveMaxPoolNd<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPoolNd<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPoolNd<3>;
using MaxUnpool1d = MaxUnpoolNd<1>;
using MaxUnpool2d = MaxUnpoolNd<2>;
using MaxUnpool3d = MaxUnpoolNd<3>;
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
