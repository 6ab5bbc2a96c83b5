#pragma once

#include <functional>

#include "brim/framework/tensor.h"

namespace brim::detail {

/// A function at one point of a line.
struct LinePoint {
  double step;
  double loss;
  double slope;
  Tensor gradient;
};

/// A point that lowers the loss enough and flattens the slope: the strong Wolfe conditions, searched as in chapter 3 of
/// Nocedal and Wright's "Numerical Optimization". Otherwise the best of `evaluations` points, which may be `start`.
LinePoint search_line(const std::function<LinePoint(double)>& evaluate, const LinePoint& start, double first_step,
                      int64_t evaluations, double min_interval);

}  // namespace brim::detail
