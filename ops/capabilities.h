#pragma once

#include <array>
#include <optional>

#include "brim/framework/op.h"
#include "brim/ops/engine/axis_map.h"
#include "brim/ops/indexing.h"
#include "brim/ops/neural/window.h"

namespace brim::detail {

/// Copies elements along each axis, as a pad or a nearest resize does: no two runs reach one position, and each has
/// weight 1.
struct Gather {
  AxisMaps maps;
  /// For the positions that no run reaches.
  Scalar fill = 0;
  /// The operator is the gradient of that: it goes from the maps' output to their input, and adds.
  bool is_adjoint = false;
};

/// A convolution or one of its two gradients. Each computes one of an image, a weight and an output from the others.
struct ConvolutionProblem {
  enum Part : uint8_t { image, weight, output };

  /// The two known parts are the inputs, in the order image, output, weight. A bias may follow image and weight.
  Part unknown;
  Window window;
  int64_t groups;

  /// The image, the weight and the output.
  std::array<const Array*, 3> parts(Arrays inputs, const Array& result) const {
    if (unknown == image) return {&result, &inputs[1], &inputs[0]};
    if (unknown == weight) return {&inputs[0], &result, &inputs[1]};
    return {&inputs[0], &inputs[1], &result};
  }
};

/// A loss's lookup of one label, its second input, in each row of its first.
struct LabelLookup {
  int axis;
  CalledFrom caller;
  /// It adds its third input there instead.
  bool is_gradient;
};

/// Adjacent positions of one axis.
struct Span {
  int axis;
  int64_t first;
  int64_t length;

  auto operator<=>(const Span&) const = default;
};

/// What attention's kernels need to know besides their arrays.
struct AttentionKind {
  double scale;
  bool causal;
  /// If it is not 0, the last input is the draw.
  double dropout;

  auto operator<=>(const AttentionKind&) const = default;
};

/// What a pass may rely on in a call, besides its view and its program.
struct Capabilities {
  std::optional<Gather> gather;
  /// The operator then has an attribute "padding" that takes a (before, after) pair for each axis.
  std::optional<ConvolutionProblem> convolution;
  /// Its outputs are the maxima and their positions.
  std::optional<Window> max_pool;
  /// Its inputs are the gradient of the maxima, and their positions.
  std::optional<Window> max_pool_gradient;
  bool is_matmul = false;
  /// Its output is the softmax of its first input along this axis. Its other inputs follow from that one.
  std::optional<int> softmax_axis;
  /// The same for its logarithm. Those other inputs have one element for each row.
  std::optional<int> log_softmax_axis;
  std::optional<LabelLookup> labels;
  /// It is that part of its input; or its first input, with the second in that part.
  std::optional<Span> slice, update_slice;
  /// It is the kernel of that name, with its inputs.
  std::optional<AttentionKind> attention, attention_gradient;

  /// Its kernel would copy a first input that is not channels-last.
  bool prefers_channels_last = false;
  /// All its inputs and outputs have the batch as their first axis, and no sample affects another.
  bool is_per_sample = false;
  /// Its kernel writes straight into an output with gaps.
  bool writes_any_strides = false;
  /// An input whose memory the output may take, or -1.
  int overwritable_input = -1;
  /// It changes only a part of that input, so in its memory the work does not depend on the input's size.
  bool writes_a_part = false;
  /// If set: copies the part that these inputs would have it overwrite, and gives a function that puts it back.
  std::function<std::function<void()>(Arrays inputs)> save_part = {};
};

inline Capabilities capabilities_of(const Op& op, Arrays inputs) {
  Capabilities capabilities;
  op.describe(inputs, capabilities);
  return capabilities;
}

}  // namespace brim::detail
