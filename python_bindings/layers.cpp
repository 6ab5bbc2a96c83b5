// Makes the C++ layer behind each Python one. The Python classes hold the names, defaults and docstrings.

#include "bindings.h"
#include "brim/nn/layers/activation.h"
#include "brim/nn/layers/attention.h"
#include "brim/nn/layers/batch_norm.h"
#include "brim/nn/layers/dropout.h"
#include "brim/nn/layers/embedding.h"
#include "brim/nn/layers/layer_norm.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/layers/pooling.h"
#include "module.h"
#include "options.h"

namespace brim::python {
namespace {

using namespace nn;

/// A layer's options, by the names of its Python arguments.
class Options {
 public:
  explicit Options(nb::dict values) : values_(std::move(values)) {}

  nb::object operator[](const char* name) const { return values_[name]; }
  template <class T>
  T get(const char* name) const {
    try {
      return from<T>(values_[name]);
    } catch (const WrongType& error) {
      fail<TypeError>("{}: {}", name, error.what());
    }
  }
  int rank() const { return get<int>("rank"); }
  int64_t count(const char* name) const { return get<int64_t>(name); }
  double number(const char* name) const { return get<double>(name); }
  bool flag(const char* name) const { return static_cast<bool>(nb::bool_((*this)[name])); }
  Sizes sizes(const char* name) const { return get<Ints>(name); }

 private:
  nb::dict values_;
};

Native convolution(const Options& o) {
  const std::array modes{PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular};
  const auto mode = parse_choice<size_t>("padding_mode", o.get<std::string>("padding_mode"),
                                         {"zeros", "reflect", "replicate", "circular"});
  const ConvLayerOptions options{o.sizes("stride"),   o.get<ConvPadding>("padding"),
                                 o.sizes("dilation"), o.count("groups"),
                                 o.flag("bias"),      modes[mode]};
  return with_rank(o.rank(), [&]<int Rank>() -> Native {
    return ConvNd<Rank>(o.count("in_channels"), o.count("out_channels"), o.sizes("kernel_size"), options);
  });
}

Native conv_transpose(const Options& o) {
  parse_choice<int>("padding_mode", o.get<std::string>("padding_mode"), {"zeros"});
  const ConvTransposeLayerOptions options{o.sizes("stride"), o.sizes("padding"), o.sizes("output_padding"),
                                          o.count("groups"), o.flag("bias"),     o.sizes("dilation")};
  return with_rank(o.rank(), [&]<int Rank>() -> Native {
    return ConvTransposeNd<Rank>(o.count("in_channels"), o.count("out_channels"), o.sizes("kernel_size"), options);
  });
}

Native max_pool(const Options& o) {
  const MaxPoolOptions options{o.sizes("stride"), o.sizes("padding"), o.sizes("dilation"), o.flag("ceil_mode")};
  return with_rank(o.rank(), [&]<int Rank>() -> Native { return MaxPoolNd<Rank>(o.sizes("kernel_size"), options); });
}

Native avg_pool(const Options& o) {
  const AvgPoolOptions options{o.sizes("stride"), o.sizes("padding"), o.flag("ceil_mode"), o.flag("count_include_pad")};
  return with_rank(o.rank(), [&]<int Rank>() -> Native { return AvgPoolNd<Rank>(o.sizes("kernel_size"), options); });
}

Native adaptive_avg_pool(const Options& o) {
  return with_rank(o.rank(), [&]<int Rank>() -> Native { return AdaptiveAvgPoolNd<Rank>(o.sizes("output_size")); });
}

Native batch_norm(const Options& o) {
  const BatchNormOptions options{o.number("eps"), o.get<std::optional<double>>("momentum"), o.flag("affine"),
                                 o.flag("track_running_stats")};
  return with_rank(o.rank(), [&]<int Rank>() -> Native { return BatchNormNd<Rank>(o.count("num_features"), options); });
}

Native instance_norm(const Options& o) {
  const InstanceNormOptions options{o.number("eps"), o.number("momentum"), o.flag("affine"),
                                    o.flag("track_running_stats")};
  return with_rank(o.rank(),
                   [&]<int Rank>() -> Native { return InstanceNormNd<Rank>(o.count("num_features"), options); });
}

Native multihead_attention(const Options& o) {
  using Size = std::optional<int64_t>;
  return MultiheadAttention(
      o.count("embed_dim"), o.count("num_heads"),
      {o.number("dropout"), o.flag("bias"), o.get<Size>("kdim"), o.get<Size>("vdim"), o.flag("batch_first")});
}

Tensors attend(const Native& layer, const Tensor& query, const Tensor& key, const Tensor& value,
               const std::optional<Tensor>& padding, bool need_weights, const std::optional<Tensor>& mask,
               bool averages, bool is_causal) {
  const auto [output, weights] =
      dynamic_cast<const MultiheadAttention&>(*layer.module)
          .attend(query, key, value,
                  {padding.value_or(Tensor()), need_weights, mask.value_or(Tensor()), averages, is_causal});
  return {output, weights};
}

}  // namespace

void bind_layers(Scopes& scopes) {
  nb::module_ layers = scopes.detail.def_submodule("layers");
  const auto layer = [&](const char* name, Native (*make)(const Options&)) {
    layers.def(name, [make](const nb::kwargs& options) { return make(Options(options)); });
  };
  layer("Conv", convolution);
  layer("ConvTranspose", conv_transpose);
  layer("MaxPool", max_pool);
  layer("AvgPool", avg_pool);
  layer("AdaptiveAvgPool", adaptive_avg_pool);
  layer("BatchNorm", batch_norm);
  layer("InstanceNorm", instance_norm);
  layer("MultiheadAttention", multihead_attention);
  layers.def("attend", attend, "layer"_a, "query"_a, "key"_a, "value"_a, "key_padding_mask"_a.none(), "need_weights"_a,
             "attn_mask"_a.none(), "average_attn_weights"_a, "is_causal"_a);
  layer("Linear", [](const Options& o) -> Native {
    return Linear(o.count("in_features"), o.count("out_features"), {o.flag("bias")});
  });
  layer("Embedding", [](const Options& o) -> Native {
    return Embedding(o.count("num_embeddings"), o.count("embedding_dim"),
                     {o.get<std::optional<int64_t>>("padding_idx")});
  });
  layer("LayerNorm", [](const Options& o) -> Native {
    return LayerNorm(o.sizes("normalized_shape"), {o.number("eps"), o.flag("elementwise_affine"), o.flag("bias")});
  });
  layer("RMSNorm", [](const Options& o) -> Native {
    return RMSNorm(o.sizes("normalized_shape"), {o.get<std::optional<double>>("eps"), o.flag("elementwise_affine")});
  });
  layer("GroupNorm", [](const Options& o) -> Native {
    return GroupNorm(o.count("num_groups"), o.count("num_channels"), {o.number("eps"), o.flag("affine")});
  });
  layer("Upsample", [](const Options& o) -> Native {
    return Upsample(interpolate_options(o.get<std::optional<Shape>>("size"), o["scale_factor"],
                                        o.get<std::string>("mode"), o.get<std::optional<bool>>("align_corners")));
  });
  layer("Flatten", [](const Options& o) -> Native { return Flatten(o.count("start_dim"), o.count("end_dim")); });
  layer("Dropout", [](const Options& o) -> Native { return Dropout(o.number("p")); });
  layer("ReLU", [](const Options&) -> Native { return ReLU(); });
  layer("Tanh", [](const Options&) -> Native { return Tanh(); });
  layer("Sigmoid", [](const Options&) -> Native { return Sigmoid(); });
  layer("LeakyReLU", [](const Options& o) -> Native { return LeakyReLU(o.number("negative_slope")); });
  layer("ELU", [](const Options& o) -> Native { return ELU(o.number("alpha")); });
  layer("GELU",
        [](const Options& o) -> Native { return GELU(parse_approximation(o.get<std::string>("approximate"))); });
  layer("SiLU", [](const Options&) -> Native { return SiLU(); });
  layer("Softplus", [](const Options& o) -> Native { return Softplus({o.number("beta"), o.number("threshold")}); });
  layer("Softmax", [](const Options& o) -> Native { return Softmax(o.count("dim")); });
  layer("LogSoftmax", [](const Options& o) -> Native { return LogSoftmax(o.count("dim")); });
}

}  // namespace brim::python
