#pragma once

#include "brim/nn/module.h"
#include "brim/ops/pad.h"

namespace brim::nn {

/// A pad layer's widths: one for every side, or left, right, top, bottom, front, back. Either may be an integer tensor.
/// A negative width crops. Widths in a Buffer may change between calls, also under `hybridize`.
class Padding {
 public:
  template <std::integral T>
  Padding(T all) : list_{static_cast<int64_t>(all)}, is_uniform_(true) {}
  Padding(std::initializer_list<int64_t> list) : list_(list) {}
  Padding(Ints list) : list_(std::move(list)) {}
  Padding(const Tensor& widths);

  /// Refuses, in the name of `layer`, a list of another length than `count`.
  void require_count(std::string_view layer, int count) const;
  Shape widths(int count) const;

 private:
  Ints list_;
  Tensor tensor_;
  bool is_uniform_ = false;
};

struct PadLayerOptions {
  /// `constant`, `reflect`, `replicate` or `circular`.
  PadMode mode = PadMode::constant;
  Scalar value = 0;
  /// NCL or NLC, NCHW or NHWC, NCDHW or NDHWC, as suits the layer. By default the channels come first.
  std::optional<std::string> data_format = {};
};

}  // namespace brim::nn

namespace brim::detail {

class PadLayer : public nn::Module {
 public:
  Tensor forward(const Tensor& x) const override;
  std::string type_name() const override { return name_; }
  std::string extra_repr() const override;

 protected:
  /// Pad1d to Pad3d take a sample or a batch, in any mode.
  PadLayer(int rank, nn::Padding padding, const nn::PadLayerOptions& options);
  /// The layers named after their mode. Those of mode `constant` take any rank that is enough.
  PadLayer(int rank, nn::Padding padding, PadMode mode, const std::optional<Scalar>& value = {});
  PadLayer(const PadLayer&) = default;
  PadLayer(PadLayer&&) = default;
  PadLayer& operator=(const PadLayer&) = default;
  PadLayer& operator=(PadLayer&&) = default;  // NOLINT(performance-noexcept-move-constructor)

 private:
  std::string name_;
  int rank_;
  nn::Padding padding_;
  nn::PadOptions options_;
  bool takes_any_rank_ = false;
};

}  // namespace brim::detail

namespace brim::nn {

template <int Rank>
class PadNd : public detail::PadLayer {
 public:
  explicit PadNd(Padding padding, const PadLayerOptions& options = {}) : PadLayer(Rank, std::move(padding), options) {}
};

template <int Rank>
class ConstantPadNd : public detail::PadLayer {
 public:
  ConstantPadNd(Padding padding, const Scalar& value) : PadLayer(Rank, std::move(padding), PadMode::constant, value) {}
};

template <int Rank, PadMode Mode>
class FixedModePadNd : public detail::PadLayer {
 public:
  explicit FixedModePadNd(Padding padding) : PadLayer(Rank, std::move(padding), Mode) {}
};

using Pad1d = PadNd<1>;
using Pad2d = PadNd<2>;
using Pad3d = PadNd<3>;
using ConstantPad1d = ConstantPadNd<1>;
using ConstantPad2d = ConstantPadNd<2>;
using ConstantPad3d = ConstantPadNd<3>;
using ZeroPad1d = FixedModePadNd<1, PadMode::constant>;
using ZeroPad2d = FixedModePadNd<2, PadMode::constant>;
using ZeroPad3d = FixedModePadNd<3, PadMode::constant>;
using ReflectionPad1d = FixedModePadNd<1, PadMode::reflect>;
using ReflectionPad2d = FixedModePadNd<2, PadMode::reflect>;
using ReflectionPad3d = FixedModePadNd<3, PadMode::reflect>;
using ReplicationPad1d = FixedModePadNd<1, PadMode::replicate>;
using ReplicationPad2d = FixedModePadNd<2, PadMode::replicate>;
using ReplicationPad3d = FixedModePadNd<3, PadMode::replicate>;
using CircularPad1d = FixedModePadNd<1, PadMode::circular>;
using CircularPad2d = FixedModePadNd<2, PadMode::circular>;
using CircularPad3d = FixedModePadNd<3, PadMode::circular>;

}  // namespace brim::nn
