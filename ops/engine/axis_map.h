#pragma once

#include <cstdint>
#include <vector>

namespace brim::detail {

/// output[to + i * to_step] += weight * input[from + i * from_step], for each i below `length`.
struct Run {
  int64_t to = 0;
  int64_t from = 0;
  int64_t length = 1;
  double weight = 1;
  int64_t to_step = 1;
  int64_t from_step = 1;

  /// The steps of a single term say nothing.
  bool operator==(const Run& other) const {
    return to == other.to && from == other.from && length == other.length && weight == other.weight &&
           (length == 1 || (to_step == other.to_step && from_step == other.from_step));
  }
};

/// A linear map from one axis of an input to the same axis of an output: the sum of its runs.
using AxisMap = std::vector<Run>;
/// One for each axis.
using AxisMaps = std::vector<AxisMap>;

inline AxisMap identity_map(int64_t size) { return {{.length = size}}; }

/// Adds one term, as part of the last run if it continues that.
inline void add_term(AxisMap& map, int64_t to, int64_t from, double weight) {
  if (weight == 0) return;
  if (!map.empty() && map.back().weight == weight) {
    Run& run = map.back();
    if (run.length == 1) {
      run.to_step = to - run.to;
      run.from_step = from - run.from;
    }
    if (to == run.to + run.length * run.to_step && from == run.from + run.length * run.from_step) {
      ++run.length;
      return;
    }
  }
  map.push_back({.to = to, .from = from, .weight = weight});
}

}  // namespace brim::detail
