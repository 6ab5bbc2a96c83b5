#pragma once

#include "brim/nn/layers/attention.h"
#include "brim/nn/layers/dropout.h"
#include "brim/nn/layers/layer_norm.h"
#include "brim/nn/layers/linear.h"
#include "brim/nn/sequential.h"

namespace brim::nn {

enum class Activation : uint8_t { relu, gelu };

struct TransformerLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  Activation activation = Activation::relu;
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  /// Normalises the input of each block, and not its sum with that.
  bool norm_first = false;
  bool bias = true;
};

/// What the queries may not see, as in `AttendOptions`.
struct Masks {
  Tensor mask = {};
  Tensor key_padding_mask = {};
  bool is_causal = false;
};

}  // namespace brim::nn

namespace brim::detail {

/// Blocks of attention, and then a small network, each with a norm and a residual sum.
class TransformerLayer : public nn::Module {
 public:
  /// Takes the sequence, and for a decoder then the memory.
  Tensors forward_many(const Tensors& inputs) const override;

  /// `memory` is undefined for an encoder.
  Tensor run(Tensor x, const Tensor& memory, const nn::Masks& own, const nn::Masks& of_memory) const;

 protected:
  TransformerLayer(bool is_decoder, int64_t d_model, int64_t nhead, const nn::TransformerLayerOptions& options);

 private:
  bool is_decoder_;
  nn::TransformerLayerOptions options_;
};

/// Copies of one layer, and perhaps a last norm.
class TransformerStack : public nn::Module {
 public:
  Tensors forward_many(const Tensors& inputs) const override;

 protected:
  template <class Layer, class... Norm>
  TransformerStack(const Layer& layer, int64_t num_layers, const Norm&... norm) {
    const nn::ModuleList layers = add_module("layers", nn::ModuleList());
    for (int64_t i = 0; i < num_layers; ++i) layers.append(nn::deep_copy(layer));
    (add_module("norm", norm), ...);
  }

  Tensor run(Tensor x, const Tensor& memory, const nn::Masks& own, const nn::Masks& of_memory) const;
};

}  // namespace brim::detail

namespace brim::nn {

// Calling one of these applies no mask. `encode`, `decode` and `transform` take masks.

struct TransformerEncoderLayer : detail::TransformerLayer {
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerLayerOptions& options = {})
      : TransformerLayer(false, d_model, nhead, options) {}
  Tensor encode(const Tensor& src, const Masks& masks = {}) const { return run(src, {}, masks, {}); }
};

struct TransformerDecoderLayer : detail::TransformerLayer {
  TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerLayerOptions& options = {})
      : TransformerLayer(true, d_model, nhead, options) {}
  Tensor decode(const Tensor& tgt, const Tensor& memory, const Masks& of_tgt = {}, const Masks& of_memory = {}) const {
    return run(tgt, memory, of_tgt, of_memory);
  }
};

struct TransformerEncoder : detail::TransformerStack {
  template <std::derived_from<Module>... Norm>
  TransformerEncoder(const TransformerEncoderLayer& layer, int64_t num_layers, const Norm&... norm)
      : TransformerStack(layer, num_layers, norm...) {}
  Tensor encode(const Tensor& src, const Masks& masks = {}) const { return run(src, {}, masks, {}); }
};

struct TransformerDecoder : detail::TransformerStack {
  template <std::derived_from<Module>... Norm>
  TransformerDecoder(const TransformerDecoderLayer& layer, int64_t num_layers, const Norm&... norm)
      : TransformerStack(layer, num_layers, norm...) {}
  Tensor decode(const Tensor& tgt, const Tensor& memory, const Masks& of_tgt = {}, const Masks& of_memory = {}) const {
    return run(tgt, memory, of_tgt, of_memory);
  }
};

/// Takes the source and the target.
struct Transformer : Module {
  explicit Transformer(int64_t d_model = 512, int64_t nhead = 8, int64_t num_encoder_layers = 6,
                       int64_t num_decoder_layers = 6, const TransformerLayerOptions& options = {});

  Tensors forward_many(const Tensors& inputs) const override;
  Tensor transform(const Tensor& src, const Tensor& tgt, const Masks& of_src = {}, const Masks& of_tgt = {},
                   const Masks& of_memory = {}) const;

  TransformerEncoder encoder;
  TransformerDecoder decoder;
};

}  // namespace brim::nn
