#pragma once

#include <array>

#include "elements.h"

namespace brim::stand_in {

/// A convolution as cuDNN describes it, with 2 or 3 spatial axes.
struct Convolution {
  using Ints = std::vector<int64_t>;

  struct Part {
    Elements elements;
    Ints sizes, strides;
    int64_t id, alignment;
  };

  std::array<Part, 3> parts;  // the image, the weight and the result
  int unknown;
  Ints stride, dilation, padding;
  bool as_tf32 = false;

  /// Computes the unknown part from the other two, by the definition.
  void run() const;
};

}  // namespace brim::stand_in
