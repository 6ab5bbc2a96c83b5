#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"
#include "brim/nn/module.h"
#include "brim/nn/support/publish.h"
#include "brim/ops/shape.h"

// For the sources of layers. The checks look at the example's sizes and record no guard, so a trace stays general.
namespace brim::detail {

inline const Ints& size_hints(const Tensor& x) { return array_of(x).sizes; }

/// `sizes` with one entry for each of `rank` axes, none below `least`.
Ints expand_sizes(std::string_view op, std::string_view option, const Ints& sizes, int rank, int64_t least);

/// Refuses an `x` whose size on `axis` is not `expected`. `what` names the things counted, such as "channels".
void require_size(std::string_view op, const Tensor& x, int axis, int64_t expected, std::string_view what);

/// Refuses a `tensor` that is defined and has another shape than `expected`.
void require_shape(std::string_view op, std::string_view name, const Tensor& tensor, const Ints& expected);

/// Whether `x`, with a channel axis and `spatial_rank` more, also has a batch axis. Refuses any other rank.
bool has_batch_axis(std::string_view op, const Tensor& x, int spatial_rank);

/// Applies a function of a batch to `x`, which may be one sample with no batch axis.
template <class Function>
Tensor on_batch(std::string_view op, const Tensor& x, int spatial_rank, const Function& function) {
  const TracerScope scope(x);
  if (has_batch_axis(op, x, spatial_rank)) return function(x);
  const Tensor result = function(expand_dims(x, 0));
  const Shape shape = result.shape();
  return reshape(result, Shape(shape.begin() + 1, shape.end()));
}

/// A function of several steps, whose result in a half type is rounded once.
template <class Function>
Tensor in_full_precision(const Tensor& x, const Function& function) {
  return is_half(x.dtype()) ? function(x.astype(float32)).astype(x.dtype()) : function(x);
}

/// A vector of one value per channel, shaped to broadcast along the `axes_after` axes that follow the channels.
/// An undefined tensor stays so.
Tensor per_channel(const Tensor& values, int axes_after);

/// Adds "weight" and, if there is a `bias_size`, "bias", both uniform within 1 / sqrt(fan-in).
void add_weight_and_bias(const nn::Module& layer, const Ints& weight_shape, std::optional<int64_t> bias_size);

/// The name of an operation in 1 to 3 dimensions: "conv2d". Short ones cost no allocation.
inline std::string with_rank(std::string name, int rank) {
  name += static_cast<char>('0' + rank);
  name += 'd';
  return name;
}

}  // namespace brim::detail
