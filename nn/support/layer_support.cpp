#include "brim/nn/support/layer_support.h"

#include <cmath>

#include "brim/nn/init.h"
#include "brim/ops/creation.h"

namespace brim::detail {

Ints expand_sizes(std::string_view op, std::string_view option, const Ints& sizes, int rank, int64_t least) {
  check(sizes.size() == 1 || std::ssize(sizes) == rank, "{}: {} needs one value, or one for each of {} axes, but is {}",
        op, option, rank, sizes);
  for (const int64_t size : sizes)
    check(size >= least, "{}: {} must be at least {}, but is {}", op, option, least, size);
  return sizes.size() == 1 ? Ints(rank, sizes[0]) : sizes;
}

void require_size(std::string_view op, const Tensor& x, int axis, int64_t expected, std::string_view what) {
  check(axis >= 0 && axis < x.ndim() && sizes_agree(size_hints(x)[axis], expected),
        "{}: expected {} {}, but the input has shape {}", op, expected, what, size_hints(x));
}

void require_shape(std::string_view op, std::string_view name, const Tensor& tensor, const Ints& expected) {
  if (!tensor.defined()) return;
  check(sizes_agree(size_hints(tensor), expected), "{}: {} has shape {}, but needs shape {}", op, name,
        size_hints(tensor), expected);
}

bool has_batch_axis(std::string_view op, const Tensor& x, int spatial_rank) {
  check(x.ndim() == spatial_rank + 1 || x.ndim() == spatial_rank + 2,
        "{}: the input needs {} axes, or {} with no batch axis, but has shape {}", op, spatial_rank + 2,
        spatial_rank + 1, size_hints(x));
  return x.ndim() == spatial_rank + 2;
}

Tensor per_channel(const Tensor& values, int axes_after) {
  if (!values.defined() || axes_after == 0) return values;
  Shape shape(axes_after + 1, Dim(1));
  shape[0] = values.size(0);
  return reshape(values, shape);
}

void add_weight_and_bias(const nn::Module& layer, const Ints& weight_shape, std::optional<int64_t> bias_size) {
  const int64_t fan_in = element_count("weight", Ints(weight_shape.begin() + 1, weight_shape.end()));
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  nn::init::uniform_(layer.add_parameter("weight", zeros(weight_shape)), -bound, bound);
  if (bias_size) nn::init::uniform_(layer.add_parameter("bias", zeros({*bias_size})), -bound, bound);
}

}  // namespace brim::detail
