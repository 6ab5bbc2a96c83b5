#include <vector>

#include "brim/framework/runtime/startup.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

template <class T>
struct Box {
  T left, top, right, bottom;

  T area() const { return (right - left) * (bottom - top); }
  T overlap(const Box& other) const {
    const T shared = std::max<T>(0, std::min(right, other.right) - std::max(left, other.left)) *
                     std::max<T>(0, std::min(bottom, other.bottom) - std::max(top, other.top));
    return shared / (area() + other.area() - shared);
  }
};

template <class T>
void suppress_as(const Array& input, double threshold, const Array& stays) {
  const StagedInput boxes(input, dtype_of<T>(), {0, 1});
  std::vector<Box<T>> kept;
  for (int64_t i = 0; i < input.sizes[0]; ++i) {
    const T* row = boxes->as<const T>() + i * input.sizes[1];
    if (input.sizes[1] == 5 && i > 0 && row[4] != row[-1]) kept.clear();
    const Box<T> box{row[0], row[1], row[2], row[3]};
    const bool is_free =
        std::ranges::none_of(kept, [&](const Box<T>& other) { return other.overlap(box) > threshold; });
    if (is_free) kept.push_back(box);
    stays.as<bool>()[i * stays.strides[0]] = is_free;
  }
}

void suppress_boxes(const Array& boxes, double threshold, const Array& stays) {
  (compute_dtype(boxes.dtype) == float32 ? suppress_as<float> : suppress_as<double>)(boxes, threshold, stays);
}

}  // namespace

BRIM_AT_STARTUP { kernels::suppress_boxes.set(Device(), suppress_boxes); }

}  // namespace brim::detail::cpu
