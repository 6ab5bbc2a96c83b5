#include "brim/nn/layers/padding.h"

#include <array>

#include "brim/nn/support/layer_support.h"

namespace brim {
namespace nn {

Padding::Padding(const Tensor& widths) : tensor_(widths), is_uniform_(widths.ndim() == 0) {
  check<TypeError>(is_integer(widths.dtype()), "pad: a tensor of widths must hold integers, not {}", widths.dtype());
}

void Padding::require_count(std::string_view layer, int count) const {
  const int64_t given = tensor_.defined() ? int64_t{tensor_.numel()} : std::ssize(list_);
  check(is_uniform_ || given == count, "{}: padding must be one integer or a list of {}, but is a list of {}", layer,
        count, given);
}

Shape Padding::widths(int count) const {
  if (tensor_.defined()) return is_uniform_ ? Shape(count, Dim(tensor_)) : Shape::from_tensor(tensor_);
  return is_uniform_ ? Ints(count, list_[0]) : list_;
}

}  // namespace nn

namespace detail {
namespace {

std::string family_name(PadMode mode, bool has_value) {
  if (mode == PadMode::constant) return has_value ? "ConstantPad" : "ZeroPad";
  if (mode == PadMode::reflect) return "ReflectionPad";
  return mode == PadMode::replicate ? "ReplicationPad" : "CircularPad";
}

template <PadMode Mode>
struct InMode {
  template <int Rank>
  using Layer = nn::FixedModePadNd<Rank, Mode>;
};

}  // namespace

PadLayer::PadLayer(int rank, nn::Padding padding, const nn::PadLayerOptions& options)
    : name_(with_rank("Pad", rank)),
      rank_(rank),
      padding_(std::move(padding)),
      options_{.mode = options.mode, .value = options.value, .data_format = options.data_format} {
  padding_.require_count(name_, 2 * rank);
  check_nn_pad_mode(name_, options.mode);
  if (!options.data_format) return;
  const std::string spatial = std::array{"L", "HW", "DHW"}.at(rank - 1);
  const std::string& format = *options.data_format;
  check(format == "NC" + spatial || format == "N" + spatial + "C",
        "{0}: data_format must be NC{1} or N{1}C, but is {2}", name_, spatial, format);
}

PadLayer::PadLayer(int rank, nn::Padding padding, PadMode mode, const std::optional<Scalar>& value)
    : name_(with_rank(family_name(mode, value.has_value()), rank)),
      rank_(rank),
      padding_(std::move(padding)),
      options_{.mode = mode, .value = value.value_or(0)},
      takes_any_rank_(mode == PadMode::constant) {
  padding_.require_count(name_, 2 * rank);
}

Tensor PadLayer::forward(const Tensor& x) const {
  const TracerScope scope(x);
  const auto padded = [&](const Tensor& input) { return nn::pad(input, padding_.widths(2 * rank_), options_); };
  if (options_.data_format) return on_batch(name_, x, rank_, padded);
  if (!takes_any_rank_) has_batch_axis(name_, x, rank_);
  check(x.ndim() >= rank_, "{}: the input needs at least {} axes, but has shape {}", name_, rank_, size_hints(x));
  return padded(x);
}

std::string PadLayer::extra_repr() const {
  const bool name_shows_mode = !name_.starts_with("Pad");
  const PadMode mode = name_shows_mode ? PadMode::constant : options_.mode;
  return arguments_text(padding_.widths(2 * rank_), nn::PadLayerOptions{mode, options_.value, options_.data_format});
}

BRIM_AT_STARTUP {
  using enum PadMode;
  using nn::Padding;
  publish_spellings("mode", {{"constant", constant}, {"reflect", reflect}, {"replicate", edge}, {"circular", wrap}});
  publish_ranks<nn::PadNd, Padding, nn::PadLayerOptions>("Pad", "padding", "`F.pad` as a layer, over ({}).", 2);
  publish_ranks<nn::ConstantPadNd, Padding, Scalar>("ConstantPad", "padding, value", "Pads ({}) with `value`.", 2);
  publish_ranks<InMode<constant>::Layer, Padding>("ZeroPad", "padding", "Pads ({}) with zeros.", 2);
  publish_ranks<InMode<reflect>::Layer, Padding>("ReflectionPad", "padding", "Mirrors ({}) about the edges.", 2);
  publish_ranks<InMode<edge>::Layer, Padding>("ReplicationPad", "padding", "Repeats the edges of ({}).", 2);
  publish_ranks<InMode<wrap>::Layer, Padding>("CircularPad", "padding", "Wraps ({}) around.", 2);
}

}  // namespace detail
}  // namespace brim
