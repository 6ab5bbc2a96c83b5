#pragma once

#include <array>
#include <vector>

#include "brim/backends/cpu/convolution/activation.h"
#include "brim/ops/capabilities.h"
#include "brim/ops/define.h"
#include "brim/ops/neural/window.h"

// Brim's own convolutions, which only plans use. They read an image through any pad or nearest resize. Images, outputs,
// plain weights and addends are all float32 or all bfloat16, and everything else is float32. An integer
// convolution alone takes an image of uint8 and a weight of int8, and its kernels see four channels as one element.
//
// The kernels are 2-D. In a volume, each plane of the output is one more sample, and the planes that its window covers,
// the layers, are more input channels: a weight is (outputs, layers * inputs, height, width).
namespace brim::detail::cpu {

enum class Algorithm : uint8_t {
  direct,
  /// For a few output channels, which would leave most of a vector idle. Each column of the kernel counts as more
  /// channels, which are then shifted and added up.
  narrow,
  winograd,
  /// Each channel sees only itself, or the channels of a group that fits a vector.
  depthwise,
};

inline constexpr std::array<std::string_view, 4> algorithm_names{"direct", "narrow", "winograd", "depthwise"};

/// How a kernel slides along one axis of an image.
struct TiledAxis {
  /// A zero that a pad has put into the image.
  static constexpr int64_t zero = -1;
  /// The convolution's own padding. It is in no product, so an infinity that meets it gives no NaN.
  static constexpr int64_t padding = -2;

  WindowAxis window;  // with no padding
  /// For each position that the windows see: the position in the input, or one of those two.
  std::vector<int64_t> sources{0};

  int64_t size() const { return window.count("convolution", std::ssize(sources)); }
  int64_t span() const { return (window.kernel - 1) * window.dilation + 1; }
  /// Whole tiles may reach past the end.
  int64_t source(int64_t position) const { return position < std::ssize(sources) ? sources[position] : zero; }
  int64_t source(int64_t index, int64_t tap) const { return sources[window.position(index, tap)]; }
  bool meets_padding(int64_t index) const {
    return source(index, 0) == padding || source(index, window.kernel - 1) == padding;
  }
  bool operator==(const TiledAxis&) const = default;
};

/// The rows, the columns and the planes.
using TiledAxes = std::array<TiledAxis, 3>;

inline int64_t layers_of(const TiledAxes& axes) { return axes[2].window.kernel; }
/// Which of them spatial axis `axis` is, of an array of that rank.
inline int tiled_axis(int axis, int rank) { return rank == 4 ? axis : (axis + 2) % 3; }

/// Lays a weight out as the panels that the kernels read.
struct PackWeight {
  static constexpr std::string_view name = "pack_weight";
  static constexpr Traits traits{};

  /// Of Winograd's tiles, or 0 for any other algorithm.
  int64_t tile_side = 0;
  int64_t layers = 1;
  /// Each is packed by itself.
  int64_t groups = 1;
  bool is_paired = false;
  bool is_integer = false;
  bool is_balanced = false;

  Attributes attributes() {
    return {{"tile_side", &tile_side},
            {"layers", &layers},
            {"groups", &groups},
            {"paired", &is_paired},
            {"balanced", &is_balanced}};
  }
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
};

/// The inputs, in order: the image, the plain weight, the packed one, an integer image's zero point, the bias, the
/// operands of `steps`, the addend. The members say which of them are there.
struct TiledConvolution {
  static constexpr std::string_view name = "tiled_convolution";
  static constexpr Traits traits{.min_inputs = 2, .max_inputs = 6};

  Algorithm algorithm;
  TiledAxes axes;
  int64_t channels;
  /// Each is a convolution of its own. A depthwise one has one.
  int64_t groups = 1;
  /// Of a depthwise one.
  int64_t group_channels = 1;
  /// Of Winograd's tiles: 4 or 2.
  int tile_side = 0;
  /// Winograd alone takes the plain weight, and without a packed one transforms it piece by piece in the cache.
  bool is_packed = true;
  /// It multiplies two channels of bfloat16 at a time.
  bool is_paired = false;
  bool is_integer = false;
  /// The weight's columns are scaled for Winograd's inner product.
  bool is_balanced = false;
  bool has_bias = false;
  /// After the bias, each rounds, or adds, multiplies or divides by a number for each channel. One input holds all
  /// those numbers: `channels` for the first step, then as many for the next.
  std::vector<Opcode> steps;
  bool has_addend = false;
  bool has_relu = false;
  /// It comes last, and may take the addend as its second input. Winograd takes none.
  std::shared_ptr<const Activation> activation;
  /// For people: the operators that it was made of.
  std::string activation_name = "none";

  /// The position of the first input after the weights.
  int weights_end() const { return is_integer || (algorithm == Algorithm::winograd && is_packed) ? 3 : 2; }
  bool operator==(const TiledConvolution&) const = default;

  /// For people to read. They leave out the axes.
  Attributes attributes();
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  Capabilities capabilities(Arrays inputs) const {
    // The planes of a colour image are quicker to write, and the kernel copies them anyway.
    return {.prefers_channels_last = inputs[0].sizes[1] > 3,
            .writes_any_strides = true,
            .overwritable_input = has_addend && (!activation || !activation->quantizes()) ? inputs.size() - 1 : -1};
  }
};

/// A transposed convolution with strides. Every stride-th output, from each first one, is a phase: a plain convolution
/// with every stride-th tap. The inputs are the image, and then the weights of each phase.
struct PhasedConvolution {
  static constexpr std::string_view name = "phased_convolution";
  static constexpr Traits traits{.max_inputs = Traits::unlimited};

  struct Phase {
    Ints first;  // on each spatial axis
    /// None if no tap reaches it.
    std::optional<TiledConvolution> convolution;
  };

  Ints sizes;
  Ints strides;
  std::vector<Phase> phases;

  Attributes attributes() { return {{"stride", &strides}}; }
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  static Capabilities capabilities(Arrays /*inputs*/) {
    return {.prefers_channels_last = true, .writes_any_strides = true};
  }
};

/// From an image and the gradient of the output. A depthwise one has the layers after the channels, as its weight has.
struct TiledWeightGradient {
  static constexpr std::string_view name = "tiled_weight_gradient";
  static constexpr Traits traits{.min_inputs = 2};

  Algorithm algorithm;
  TiledAxes axes;
  int64_t group_channels = 1;

  Attributes attributes();
  Outputs infer(Arrays inputs) const;
  Kernel prepare(Arrays inputs, Arrays outputs) const;
  static Capabilities capabilities(Arrays /*inputs*/) { return {.prefers_channels_last = true}; }
};

}  // namespace brim::detail::cpu
