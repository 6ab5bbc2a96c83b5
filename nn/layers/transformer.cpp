#include "brim/nn/layers/transformer.h"

#include "brim/nn/init.h"
#include "brim/nn/layers/activation.h"
#include "brim/nn/support/layer_support.h"

namespace brim {
namespace {

constexpr std::array attention_names{"self_attn", "multihead_attn"};

/// By name, since a child may have been replaced.
template <class Kind = nn::Module>
const Kind& child_of(const nn::Module& module, std::string_view name) {
  for (const auto& [known, child] : module.named_children()) {
    if (const auto* found = known == name ? dynamic_cast<const Kind*>(child.get()) : nullptr) return *found;
  }
  fail("{}: its child '{}' is gone, or of another kind", module.type_name(), name);
}

nn::LayerNorm norm_for(int64_t d_model, const nn::TransformerLayerOptions& options) {
  return nn::LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

bool masks_nothing(const nn::Masks& masks) {
  return !masks.mask.defined() && !masks.key_padding_mask.defined() && !masks.is_causal;
}

}  // namespace

namespace detail {

TransformerLayer::TransformerLayer(bool is_decoder, int64_t d_model, int64_t nhead,
                                   const nn::TransformerLayerOptions& options)
    : is_decoder_(is_decoder), options_(options) {
  const int blocks = is_decoder ? 3 : 2;
  for (int i = 0; i + 1 < blocks; ++i) {
    add_module(
        attention_names[i],
        nn::MultiheadAttention(d_model, nhead,
                               {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}));
  }
  add_module("linear1", nn::Linear(d_model, options.dim_feedforward, {.bias = options.bias}));
  add_module("dropout", nn::Dropout(options.dropout));
  add_module("linear2", nn::Linear(options.dim_feedforward, d_model, {.bias = options.bias}));
  for (int i = 1; i <= blocks; ++i) add_module(text("norm{}", i), norm_for(d_model, options));
  for (int i = 1; i <= blocks; ++i) add_module(text("dropout{}", i), nn::Dropout(options.dropout));
}

Tensor TransformerLayer::run(Tensor x, const Tensor& memory, const nn::Masks& own, const nn::Masks& of_memory) const {
  const TracerScope scope(x);
  const auto call = [&](std::string_view name, const Tensor& input) { return child_of(*this, name)(input); };
  const int blocks = is_decoder_ ? 3 : 2;
  for (int i = 0; i < blocks; ++i) {
    const std::string norm = text("norm{}", i + 1);
    Tensor y = options_.norm_first ? call(norm, x) : x;
    if (i + 1 < blocks) {
      const nn::Masks& masks = i == 0 ? own : of_memory;
      const Tensor seen = i == 0 ? y : memory;
      y = child_of<nn::MultiheadAttention>(*this, attention_names[i])
              .attend(y, seen, seen,
                      {.key_padding_mask = masks.key_padding_mask,
                       .need_weights = false,
                       .attn_mask = masks.mask,
                       .is_causal = masks.is_causal})
              .output;
    } else {
      y = call("linear1", y);
      y = call("linear2", call("dropout", options_.activation == nn::Activation::relu ? relu(y) : nn::gelu(y)));
    }
    x = x + call(text("dropout{}", i + 1), y);
    if (!options_.norm_first) x = call(norm, x);
  }
  return x;
}

Tensors TransformerLayer::forward_many(const Tensors& inputs) const {
  if (inputs.size() != (is_decoder_ ? 2 : 1))
    fail("{}: takes a sequence{}", type_name(), is_decoder_ ? " and a memory" : " alone");
  return {run(inputs[0], is_decoder_ ? inputs[1] : Tensor(), {}, {})};
}

Tensor TransformerStack::run(Tensor x, const Tensor& memory, const nn::Masks& own, const nn::Masks& of_memory) const {
  const nn::Module& layers = child_of(*this, "layers");
  for (const auto& [name, layer] : layers.named_children()) {
    // A plain call runs the layer's hooks, and serves a layer of any kind.
    x = masks_nothing(own) && masks_nothing(of_memory)
            ? (*layer)(memory.defined() ? Tensors{x, memory} : Tensors{x})[0]
            : child_of<TransformerLayer>(layers, name).run(x, memory, own, of_memory);
  }
  return has_member("norm") ? child_of(*this, "norm")(x) : x;
}

Tensors TransformerStack::forward_many(const Tensors& inputs) const {
  if (inputs.empty() || inputs.size() > 2) fail("{}: takes a sequence, and as a decoder a memory", type_name());
  return {run(inputs[0], inputs.size() == 2 ? inputs[1] : Tensor(), {}, {})};
}

}  // namespace detail

namespace nn {

Transformer::Transformer(int64_t d_model, int64_t nhead, int64_t num_encoder_layers, int64_t num_decoder_layers,
                         const TransformerLayerOptions& options)
    : encoder(add_module(
          "encoder", TransformerEncoder({d_model, nhead, options}, num_encoder_layers, norm_for(d_model, options)))),
      decoder(add_module(
          "decoder", TransformerDecoder({d_model, nhead, options}, num_decoder_layers, norm_for(d_model, options)))) {
  for (const Tensor& parameter : parameters()) {
    if (parameter.ndim() > 1) init::xavier_uniform_(parameter);
  }
}

Tensors Transformer::forward_many(const Tensors& inputs) const {
  check(inputs.size() == 2, "Transformer: takes a source and a target, but got {} tensors", inputs.size());
  return decoder({inputs[1], encoder(inputs[0])});
}

Tensor Transformer::transform(const Tensor& src, const Tensor& tgt, const Masks& of_src, const Masks& of_tgt,
                              const Masks& of_memory) const {
  return decoder.decode(tgt, encoder.encode(src, of_src), of_tgt, of_memory);
}

}  // namespace nn
}  // namespace brim
