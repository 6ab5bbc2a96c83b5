#pragma once

#include <sstream>
#include <string>

#include "brim/brim.h"

// Matchers for GoogleTest's EXPECT_THAT. They need no header of GoogleTest's, and take its style of names.
// NOLINTBEGIN(readability-identifier-naming)
namespace brim {
namespace detail {

/// `fault` gives the reason that a value does not match, or an empty string.
template <class Fault>
struct Matcher {
  using is_gtest_matcher = void;

  template <class Value>
  bool MatchAndExplain(const Value& value, std::ostream* out) const {
    const std::string reason = fault(value);
    if (out != nullptr) *out << reason;
    return reason.empty();
  }
  void DescribeTo(std::ostream* out) const { *out << claim; }
  void DescribeNegationTo(std::ostream* out) const { *out << "not (" << claim << ")"; }

  std::string claim;
  Fault fault;
};

inline std::string how_far(const Tensor& given, const Tensor& expected, double rtol, double atol) {
  if (!given.defined()) return "which is undefined";
  const auto untaped = no_grad();
  std::ostringstream reason;
  if (given.sizes() != expected.sizes()) {
    reason << "whose shape is " << given.shape();
    return reason.str();
  }
  const Tensor actual = flatten(given).to(expected.device());
  const Tensor is_far = logical_not(isclose(actual, flatten(expected), rtol, atol, true));
  if (!any(is_far).item<bool>()) return "";
  const auto first = argmax(is_far).item<int64_t>();
  reason << "in which " << sum(is_far).item<int64_t>() << " of " << is_far.numel() << " elements differ, the first at "
         << first << ": " << index(actual, {first}) << " against " << index(flatten(expected), {first});
  return reason.str();
}

}  // namespace detail

/// Matches a module or a function that passes `check_consistency` on these arguments, and else says where its graph
/// first differs from eager code: `EXPECT_THAT(net, MatchesEager(randn({8, 3})))`.
template <class... Args>
auto MatchesEager(const Args&... args) {
  const auto fault = [args...](const auto& model) -> std::string {
    try {
      check_consistency(model, args...);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  };
  return detail::Matcher<decltype(fault)>{"gives the results of eager code as a graph", fault};
}

/// Matches a tensor of the same shape in which each element is within `atol + rtol * abs(expected)`. NaN matches NaN.
inline auto TensorNear(const Tensor& expected, double rtol = 1e-5, double atol = 1e-6) {
  const auto fault = [=, wanted = expected.value()](const Tensor& x) { return detail::how_far(x, wanted, rtol, atol); };
  std::ostringstream claim;
  claim << "is near " << expected;
  return detail::Matcher<decltype(fault)>{claim.str(), fault};
}

}  // namespace brim
// NOLINTEND(readability-identifier-naming)
