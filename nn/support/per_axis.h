#pragma once

#include <concepts>
#include <initializer_list>

#include "brim/framework/util/ints.h"

namespace brim::nn {

/// One value for all spatial axes, or one for each: `3` or `{3, 5}`.
template <class T>
class PerAxis : public SmallVector<T, 6> {
 public:
  PerAxis() = default;
  template <std::convertible_to<T> One>
    requires(std::floating_point<T> || !std::floating_point<One>)
  PerAxis(const One& all) : SmallVector<T, 6>{T(all)} {}
  PerAxis(std::initializer_list<T> each) : SmallVector<T, 6>(each) {}
  template <size_t N>
  PerAxis(const SmallVector<T, N>& each) : SmallVector<T, 6>(each.begin(), each.end()) {}
};

using Sizes = PerAxis<int64_t>;

/// "3" or "(3, 5)"
inline std::string to_string(const Sizes& sizes) {
  return sizes.size() == 1 ? std::to_string(sizes[0]) : brim::to_string(Ints(sizes));
}

}  // namespace brim::nn
