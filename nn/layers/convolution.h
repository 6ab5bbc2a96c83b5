#pragma once

#include <string_view>

#include "brim/nn/support/per_axis.h"
#include "brim/nn/support/weighted_layer.h"
#include "brim/ops/pad.h"

namespace brim::nn {

/// The elements added on both sides of each spatial axis: `1`, `{1, 2}`, "valid" for none, or "same" for as many as
/// keep the size. Where "same" needs an odd number, the odd one goes last.
class ConvPadding {
 public:
  template <std::integral T>
  ConvPadding(T all) : widths_(all) {}
  ConvPadding(std::initializer_list<int64_t> each) : widths_(each) {}
  ConvPadding(const Ints& each) : widths_(each) {}
  template <std::convertible_to<std::string_view> Name>
  ConvPadding(const Name& name) : is_same_(parse_is_same(name)) {}

  bool is_same() const { return is_same_; }
  const Sizes& widths() const { return widths_; }
  friend std::string to_string(const ConvPadding& padding) {
    return padding.is_same_ ? "same" : to_string(padding.widths_);
  }

 private:
  static bool parse_is_same(std::string_view name);

  Sizes widths_ = 0;
  bool is_same_ = false;
};

struct ConvFunctionOptions {
  Sizes stride = 1;
  ConvPadding padding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
};

struct ConvTransposeFunctionOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  int64_t groups = 1;
  Sizes dilation = 1;
};

// `x` is (batch, channels, spatial...), or the same with no batch axis.

/// `weight` is (out_channels, in_channels / groups, kernel...).
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvFunctionOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvFunctionOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvFunctionOptions& options = {});

/// `weight` is (in_channels, out_channels / groups, kernel...).
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFunctionOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFunctionOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFunctionOptions& options = {});

struct ConvLayerOptions {
  Sizes stride = 1;
  ConvPadding padding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  /// `constant` for zeros, `reflect`, `replicate` or `circular`.
  PadMode padding_mode = PadMode::constant;
};

template <int Rank>
class ConvNd : public detail::WeightedLayer {
 public:
  ConvNd(int64_t in_channels, int64_t out_channels, const Sizes& kernel_size, const ConvLayerOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  ConvLayerOptions options_;
};

using Conv1d = ConvNd<1>;
using Conv2d = ConvNd<2>;
using Conv3d = ConvNd<3>;

struct ConvTransposeLayerOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Sizes dilation = 1;
  /// As in PyTorch, there is no other.
  PadMode padding_mode = PadMode::constant;
};

template <int Rank>
class ConvTransposeNd : public detail::WeightedLayer {
 public:
  ConvTransposeNd(int64_t in_channels, int64_t out_channels, const Sizes& kernel_size,
                  const ConvTransposeLayerOptions& options = {});

  Tensor forward(const Tensor& x) const override;
  std::string extra_repr() const override;

 private:
  ConvTransposeLayerOptions options_;
};

using ConvTranspose1d = ConvTransposeNd<1>;
using ConvTranspose2d = ConvTransposeNd<2>;
using ConvTranspose3d = ConvTransposeNd<3>;

}  // namespace brim::nn
