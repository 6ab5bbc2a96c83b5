#include "brim/nn/layers/pooling.h"

#include "brim/nn/support/layer_support.h"
#include "brim/ops/average_pool.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/engine/checked.h"
#include "brim/ops/index.h"

namespace brim::nn {
namespace {

using detail::expand_sizes;
using detail::on_batch;
using detail::with_rank;

Tensor pool(int rank, const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  check(!options.return_indices, "max_pool{0}d: for the indices too, call max_pool{0}d_with_indices", rank);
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

/// `on_batch`, for a function that also gives indices.
template <class Function>
Pooled both_on_batch(std::string_view op, const Tensor& x, int rank, const Function& function) {
  if (detail::has_batch_axis(op, x, rank)) return function(x);
  const auto [output, indices] = function(expand_dims(x, 0));
  return {squeeze(output, 0), squeeze(indices, 0)};
}

template <int Rank>
Pooled pool_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return both_on_batch(with_rank("max_pool", Rank), x, Rank, [&](const Tensor& batch) {
    return max_pool_with_indices(batch,
                                 {kernel_size, options.stride, options.padding, options.dilation, options.ceil_mode});
  });
}

/// The maxima, and their indices if those are wanted.
template <int Rank>
Tensors maxima(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  if (!options.return_indices) return {pool(Rank, x, kernel_size, options)};
  const auto [output, indices] = pool_with_indices<Rank>(x, kernel_size, options);
  return {output, indices};
}

template <int Rank>
Tensors adaptive_maxima(const Tensor& x, const PerAxis<Dim>& output_size, bool return_indices) {
  const auto [output, indices] = both_on_batch(with_rank("adaptive_max_pool", Rank), x, Rank, [&](const Tensor& batch) {
    return adaptive_max_pool(batch, Shape(output_size.begin(), output_size.end()));
  });
  return return_indices ? Tensors{output, indices} : Tensors{output};
}

Tensor unpool(int rank, const Tensor& x, const Tensor& indices, const Sizes& kernel_size,
              const MaxUnpoolOptions& options, const PerAxis<Dim>& output_size) {
  const std::string op = with_rank("max_unpool", rank);
  const detail::TracerScope scope(x);
  detail::has_batch_axis(op, x, rank);
  detail::require_shape(op, "indices", indices, detail::size_hints(x));
  check<TypeError>(is_integer(indices.dtype()), "{}: the indices must be integers, not {}", op, indices.dtype());
  check(output_size.empty() || std::ssize(output_size) == rank || std::ssize(output_size) == x.ndim(),
        "{}: output_size needs {} or {} values", op, rank, x.ndim());
  const Ints kernel = expand_sizes(op, "kernel_size", kernel_size, rank, 1);
  const Ints stride = expand_sizes(op, "stride", options.stride.empty() ? kernel_size : options.stride, rank, 1);
  const Ints padding = expand_sizes(op, "padding", options.padding, rank, 0);
  Shape shape = x.shape();
  Dim area = 1;
  for (int i = 0; i < rank; ++i) {
    Dim& size = shape[x.ndim() - rank + i];
    size = output_size.empty() ? (size - 1) * stride[i] - 2 * padding[i] + kernel[i]
                               : output_size[output_size.size() - rank + i];
    area *= size;
  }
  const auto planes_of = [&](const Tensor& each) { return flatten(flatten(each, -rank), 0, -2); };
  const Tensor places = planes_of(indices).astype(int64);
  const Tensor safe = detail::checked(places, (places >= 0) & (places < area),
                                      op + ": an index lies outside the output; give its output_size");
  const Tensor planes = expand_dims(arange(places.size(0), int64, x.device()), 1);
  return reshape(index_put(zeros({places.size(0), area}, x.dtype(), x.device()), {planes, safe}, planes_of(x)), shape);
}

template <class Layer>
const Tensor& only_input(const Layer& layer, const Tensors& inputs) {
  if (inputs.size() != 1) fail("{}: takes 1 input, but got {}", layer.type_name(), inputs.size());
  return inputs[0];
}

}  // namespace

Pooled max_pool1d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool_with_indices<1>(x, kernel_size, options);
}
Pooled max_pool2d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool_with_indices<2>(x, kernel_size, options);
}
Pooled max_pool3d_with_indices(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return pool_with_indices<3>(x, kernel_size, options);
}

Tensor max_unpool1d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size, const MaxUnpoolOptions& options,
                    const PerAxis<Dim>& output_size) {
  return unpool(1, x, indices, kernel_size, options, output_size);
}
Tensor max_unpool2d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size, const MaxUnpoolOptions& options,
                    const PerAxis<Dim>& output_size) {
  return unpool(2, x, indices, kernel_size, options, output_size);
}
Tensor max_unpool3d(const Tensor& x, const Tensor& indices, const Sizes& kernel_size, const MaxUnpoolOptions& options,
                    const PerAxis<Dim>& output_size) {
  return unpool(3, x, indices, kernel_size, options, output_size);
}

Tensor adaptive_max_pool1d(const Tensor& x, const PerAxis<Dim>& output_size) {
  return adaptive_maxima<1>(x, output_size, false)[0];
}
Tensor adaptive_max_pool2d(const Tensor& x, const PerAxis<Dim>& output_size) {
  return adaptive_maxima<2>(x, output_size, false)[0];
}
Tensor adaptive_max_pool3d(const Tensor& x, const PerAxis<Dim>& output_size) {
  return adaptive_maxima<3>(x, output_size, false)[0];
}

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
Tensors MaxPoolNd<Rank>::forward_many(const Tensors& inputs) const {
  if (!options_.return_indices) return Module::forward_many(inputs);
  return maxima<Rank>(only_input(*this, inputs), kernel_size_, options_);
}

template <int Rank>
AdaptiveMaxPoolNd<Rank>::AdaptiveMaxPoolNd(const Sizes& output_size, bool return_indices)
    : output_size_(expand_sizes(AdaptiveMaxPoolNd::type_name(), "output_size", output_size, Rank, 1)),
      return_indices_(return_indices) {}

template <int Rank>
Tensors AdaptiveMaxPoolNd<Rank>::forward_many(const Tensors& inputs) const {
  return adaptive_maxima<Rank>(only_input(*this, inputs), Shape(output_size_), return_indices_);
}

template <int Rank>
Tensors MaxUnpoolNd<Rank>::forward_many(const Tensors& inputs) const {
  if (inputs.size() != 2 && inputs.size() != 3) fail("{}: takes values and their indices", type_name());
  return {unpool(Rank, inputs[0], inputs[1], kernel_size_, options_,
                 inputs.size() == 3 ? Shape::from_tensor(inputs[2]) : Shape())};
}

template <int Rank>
std::string MaxUnpoolNd<Rank>::extra_repr() const {
  return detail::arguments_text(text("kernel_size={}", kernel_size_), options_);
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

template class AdaptiveMaxPoolNd<1>;
template class AdaptiveMaxPoolNd<2>;
template class AdaptiveMaxPoolNd<3>;
template class MaxUnpoolNd<1>;
template class MaxUnpoolNd<2>;
template class MaxUnpoolNd<3>;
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
  publish_ranks("max_pool", "input, kernel_size", std::array{maxima<1>, maxima<2>, maxima<3>}, largest);
  publish_ranks<MaxPoolNd, Sizes, MaxPoolOptions>("MaxPool", "kernel_size, dilation, *", largest);
  constexpr auto even = "The largest element of each of the windows over ({}) that `output_size` asks for.";
  publish_ranks("adaptive_max_pool", "input, output_size, return_indices=False",
                std::array{adaptive_maxima<1>, adaptive_maxima<2>, adaptive_maxima<3>}, even);
  publish_ranks<AdaptiveMaxPoolNd, Sizes, bool>("AdaptiveMaxPool", "output_size, return_indices=False", even);
  constexpr auto back = "Puts each element at the index over ({}) that a max pool gave, among zeros.";
  publish_ranks("max_unpool", "input, indices, kernel_size, output_size=None",
                std::array{max_unpool1d, max_unpool2d, max_unpool3d}, back);
  publish_ranks<MaxUnpoolNd, Sizes, MaxUnpoolOptions>("MaxUnpool", "kernel_size", back);
  for (Entry& entry : catalog()) entry.base = entry.name.starts_with("MaxUnpool") ? "UnpoolLayer" : entry.base;
  constexpr auto means = "The mean of each window over ({}). The stride is by default the kernel size.";
  publish_ranks("avg_pool", "input, kernel_size", std::array{avg_pool1d, avg_pool2d, avg_pool3d}, means);
  publish_ranks<AvgPoolNd, Sizes, AvgPoolOptions>("AvgPool", "kernel_size", means);
  constexpr auto adaptive = "The means of windows over ({}) that are as even as `output_size` allows.";
  publish_ranks("adaptive_avg_pool", "input, output_size",
                std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}, adaptive);
  publish_ranks<AdaptiveAvgPoolNd, Sizes>("AdaptiveAvgPool", "output_size", adaptive);
}

}  // namespace brim::nn
