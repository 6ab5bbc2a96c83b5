#pragma once

#include "brim/nn/loss.h"
#include "brim/nn/support/layer_support.h"
#include "brim/ops/autocast.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"

// What the sources of the losses share.
namespace brim::nn {

template <class Options, auto Function>
Loss<Options, Function>::Loss(const Options& options) : options_(options) {
  for (const detail::Field& field : detail::fields_of(options_)) {
    Tensor* tensor = field.as<Tensor>();
    if (tensor != nullptr && tensor->defined()) add_buffer(std::string(field.name), std::exchange(*tensor, Tensor()));
  }
}

template <class Options, auto Function>
Tensors Loss<Options, Function>::forward_many(const Tensors& inputs) const {
  constexpr size_t count = []<class... Args>(Tensor (*)(Args...)) { return sizeof...(Args) - 1; }(Function);
  if (inputs.size() != count)
    fail("{}: takes {}, but got {} tensors", type_name(), count == 2 ? "an input and a target" : std::to_string(count),
         inputs.size());
  Options options = options_;
  for (const detail::Field& field : detail::fields_of(options)) {
    if (Tensor* tensor = field.as<Tensor>()) {
      *tensor = find_buffer(field.name);
      if (!tensor->defined()) *tensor = find_parameter(field.name);
    }
  }
  return {[&]<size_t... Index>(std::index_sequence<Index...>) {
    return Function(inputs[Index]..., options);
  }(std::make_index_sequence<count>())};
}

}  // namespace brim::nn

namespace brim::detail {

inline Tensor widened(const Tensor& x) { return x.astype(compute_dtype(x.dtype())); }

inline Tensor reduce_losses(const Tensor& losses, nn::Reduction reduction) {
  if (reduction == nn::Reduction::none) return losses;
  if (reduction == nn::Reduction::mean) return mean(losses);
  return reduction == nn::Reduction::batchmean && losses.ndim() > 0 ? sum(losses) / losses.size(0) : sum(losses);
}

/// Applies a penalty to each pair of elements, in at least float32.
template <class Penalty>
Tensor elementwise_loss(std::string_view op, const Tensor& input, const Tensor& target, nn::Reduction reduction,
                        const Penalty& penalty) {
  const Ints& a = size_hints(input);
  const Ints& b = size_hints(target);
  check(sizes_agree(a, b) || broadcasts_to(a, b) || broadcasts_to(b, a),
        "{}: the input has shape {}, but the target has shape {}", op, a, b);
  const DType dtype = promote_types(input.dtype(), target.dtype());
  check<TypeError>(is_inexact(dtype), "{}: the input or the target must be floating, but they are {} and {}", op,
                   input.dtype(), target.dtype());
  const TracerScope scope(input);
  return reduce_losses(penalty(widened(input), target), reduction).astype(loss_dtype(real_dtype(dtype)));
}

/// `inputs` names the function's tensors, and `options` is as in `Entry::arguments`.
template <class Layer, class Options, class Function>
void publish_loss(const char* layer, const char* name, Function* function, const char* inputs, const char* options,
                  const char* doc) {
  publish(Section::functional, name, text("{}, {}", inputs, options), function, doc);
  publish_layer<Layer, Options>(layer, options, doc).base = requires { Options::weight; } ? "WeightedLoss" : "Loss";
}

}  // namespace brim::detail
