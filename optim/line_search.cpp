#include "brim/optim/line_search.h"

#include <algorithm>
#include <cmath>

namespace brim::detail {
namespace {

constexpr double least_descent = 1e-4;
constexpr double flattening = 0.9;

/// The minimum of the cubic through two points, kept between two steps.
double interpolated(const LinePoint& a, const LinePoint& b, double from, double to) {
  const double mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step);
  const double root = std::copysign(std::sqrt(mixed * mixed - a.slope * b.slope), b.step - a.step);
  const double minimum = b.step - (b.step - a.step) * (b.slope + root - mixed) / (b.slope - a.slope + 2 * root);
  return std::isfinite(minimum) ? std::clamp(minimum, std::min(from, to), std::max(from, to)) : (from + to) / 2;
}

}  // namespace

LinePoint search_line(const std::function<LinePoint(double)>& evaluate, const LinePoint& start, double first_step,
                      int64_t evaluations, double min_interval) {
  LinePoint best = start;
  std::optional<LinePoint> other_end;  // once a minimum is known to lie between the two
  for (double step = first_step; evaluations > 0; --evaluations) {
    LinePoint point = evaluate(step);
    const bool is_lower = point.loss <= start.loss + least_descent * step * start.slope && point.loss < best.loss;
    if (is_lower && std::abs(point.slope) <= -flattening * start.slope) return point;
    const bool is_past = other_end ? point.slope * (other_end->step - best.step) >= 0 : point.slope >= 0;
    const LinePoint before = best;
    if (is_lower) best = point;
    if (!is_lower || is_past) other_end = is_lower ? before : point;
    if (!other_end) {
      step = interpolated(before, best, 1.1 * step, 10 * step);
      continue;
    }
    const double interval = other_end->step - best.step;
    if (std::abs(interval) < min_interval) break;
    step = interpolated(best, *other_end, best.step + 0.1 * interval, best.step + 0.9 * interval);
  }
  return best;
}

}  // namespace brim::detail
