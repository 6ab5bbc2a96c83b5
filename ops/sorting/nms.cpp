#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/define.h"
#include "brim/ops/index.h"
#include "brim/ops/indexing.h"
#include "brim/ops/kernels.h"
#include "brim/ops/sort.h"

namespace brim {
namespace {

using namespace detail;

/// A second input takes the place of the threshold. A fifth column numbers groups, each of which stands together.
struct SuppressBoxes {
  static constexpr std::string_view name = "suppress_boxes";
  static constexpr Traits traits{.max_inputs = 2, .has_gradient = false};
  double threshold = 0.5;

  Attributes attributes() { return {{"threshold", &threshold}}; }
  static Outputs infer(Arrays inputs) {
    const Array& boxes = inputs[0];
    check(boxes.rank() == 2 && (sizes_agree(boxes.sizes[1], 4) || boxes.sizes[1] == 5) && !is_complex(boxes.dtype),
          "nms: the boxes must be real and (count, 4), and are {}", boxes);
    check(inputs.size() == 1 || (inputs[1].dtype == float64 && inputs[1].rank() == 0 && inputs[1].device.is_cpu()),
          "nms: the threshold must be float64 (), on the CPU");
    return {dense_array(name, bool_, boxes.device, {boxes.sizes[0]})};
  }
  std::optional<Tensors> expand(std::span<const Tensor> inputs) const { return through_cpu(*this, inputs); }
  void run(Arrays inputs, Arrays outputs) const {
    kernels::suppress_boxes[outputs[0].device](inputs[0], inputs.size() > 1 ? *inputs[1].as<double>() : threshold,
                                               outputs[0]);
  }
};

BRIM_AT_STARTUP {
  register_ops<SuppressBoxes>();
  publish(Section::functions, "nms", "boxes, scores, iou_threshold", nms,
          "Non-maximum suppression of boxes x1, y1, x2, y2: the positions of those that stay, best first.");
}

}  // namespace

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  const Ints& sizes = array_of(boxes).sizes;
  check(scores.ndim() == 1 && sizes_agree(sizes, {array_of(scores).sizes[0], 4}),
        "nms: the boxes and the scores must be (count, 4) and (count,), and are {} and {}", sizes,
        array_of(scores).sizes);
  const Tensor order = argsort(scores, 0, true);
  return take(order, flatnonzero(call(SuppressBoxes{iou_threshold}, {take(boxes, order)})));
}

}  // namespace brim
