#include "brim/nn/layers/pooling.h"

#include "brim/nn/layers/layer_support.h"
#include "brim/ops/average_pool.h"
#include "brim/ops/max_pool.h"

namespace brim::nn {
namespace {

using detail::expand_sizes;
using detail::on_batch;
using detail::with_rank;

Tensor pool(int rank, const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return on_batch(with_rank("max_pool", rank), x, rank, [&](const Tensor& batch) {
    return max_pool(batch, {kernel_size, options.stride, options.padding, options.dilation, options.ceil_mode});
  });
}

Tensor pool(int rank, const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return on_batch(with_rank("avg_pool", rank), x, rank, [&](const Tensor& batch) {
    return avg_pool(batch,
                    {kernel_size, options.stride, options.padding, options.ceil_mode, options.count_include_pad});
  });
}

Tensor pool_to_size(int rank, const Tensor& x, const PerAxis<Dim>& output_size) {
  return on_batch(with_rank("adaptive_avg_pool", rank), x, rank, [&](const Tensor& batch) {
    return adaptive_avg_pool(batch, Shape(output_size.begin(), output_size.end()));
  });
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool(1, x, kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool(2, x, kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool(3, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return pool(1, x, kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return pool(2, x, kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return pool(3, x, kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const PerAxis<Dim>& output_size) { return pool_to_size(1, x, output_size); }
Tensor adaptive_avg_pool2d(const Tensor& x, const PerAxis<Dim>& output_size) { return pool_to_size(2, x, output_size); }
Tensor adaptive_avg_pool3d(const Tensor& x, const PerAxis<Dim>& output_size) { return pool_to_size(3, x, output_size); }

template <int Rank>
MaxPoolNd<Rank>::MaxPoolNd(const Sizes& kernel_size, MaxPoolOptions options)
    : kernel_size_(expand_sizes(MaxPoolNd::type_name(), "kernel_size", kernel_size, Rank, 1)),
      options_(std::move(options)) {}

template <int Rank>
Tensor MaxPoolNd<Rank>::forward(const Tensor& x) const {
  return pool(Rank, x, kernel_size_, options_);
}

template <int Rank>
std::string MaxPoolNd<Rank>::extra_repr() const {
  return detail::arguments_text(text("kernel_size={}", kernel_size_), options_);
}

template <int Rank>
AvgPoolNd<Rank>::AvgPoolNd(const Sizes& kernel_size, AvgPoolOptions options)
    : kernel_size_(expand_sizes(AvgPoolNd::type_name(), "kernel_size", kernel_size, Rank, 1)),
      options_(std::move(options)) {}

template <int Rank>
Tensor AvgPoolNd<Rank>::forward(const Tensor& x) const {
  return pool(Rank, x, kernel_size_, options_);
}

template <int Rank>
std::string AvgPoolNd<Rank>::extra_repr() const {
  return detail::arguments_text(text("kernel_size={}", kernel_size_), options_);
}

template <int Rank>
AdaptiveAvgPoolNd<Rank>::AdaptiveAvgPoolNd(const Sizes& output_size)
    : output_size_(expand_sizes(AdaptiveAvgPoolNd::type_name(), "output_size", output_size, Rank, 0)) {}

template <int Rank>
Tensor AdaptiveAvgPoolNd<Rank>::forward(const Tensor& x) const {
  return pool_to_size(Rank, x, Shape(output_size_));
}

template <int Rank>
std::string AdaptiveAvgPoolNd<Rank>::extra_repr() const {
  return text("output_size={}", output_size_);
}

template class MaxPoolNd<1>;
template class MaxPoolNd<2>;
template class MaxPoolNd<3>;
template class AvgPoolNd<1>;
template class AvgPoolNd<2>;
template class AvgPoolNd<3>;
template class AdaptiveAvgPoolNd<1>;
template class AdaptiveAvgPoolNd<2>;
template class AdaptiveAvgPoolNd<3>;

BRIM_AT_STARTUP {
  using namespace detail;
  constexpr auto largest = "The largest element of each window over ({}). The stride is by default the kernel size.";
  publish_ranks("max_pool", "input, kernel_size", std::array{max_pool1d, max_pool2d, max_pool3d}, largest);
  publish_ranks<MaxPoolNd, Sizes, MaxPoolOptions>("MaxPool", "kernel_size, dilation, *", largest);
  constexpr auto means = "The mean of each window over ({}). The stride is by default the kernel size.";
  publish_ranks("avg_pool", "input, kernel_size", std::array{avg_pool1d, avg_pool2d, avg_pool3d}, means);
  publish_ranks<AvgPoolNd, Sizes, AvgPoolOptions>("AvgPool", "kernel_size", means);
  constexpr auto adaptive = "The means of windows over ({}) that are as even as `output_size` allows.";
  publish_ranks("adaptive_avg_pool", "input, output_size",
                std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}, adaptive);
  publish_ranks<AdaptiveAvgPoolNd, Sizes>("AdaptiveAvgPool", "output_size", adaptive);
}

}  // namespace brim::nn
