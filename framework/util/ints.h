#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "brim/framework/util/small_vector.h"

namespace brim {

/// Plain sizes, strides or axes.
using Ints = SmallVector<int64_t, 6>;

/// A size that a graph built by hand does not know until it runs.
inline constexpr int64_t any_size = std::numeric_limits<int64_t>::min();

inline constexpr int max_rank = 32;

/// As a tuple, with "?" for `any_size`.
std::string to_string(const Ints& values);

namespace detail {

// Arithmetic on sizes: `any_size` spreads, and overflow is a ValueError that starts with `op`.
int64_t add_sizes(std::string_view op, int64_t a, int64_t b);
int64_t multiply_sizes(std::string_view op, int64_t a, int64_t b);
int64_t element_count(std::string_view op, const Ints& sizes);

/// True if the sizes are equal or may turn out to be.
inline bool sizes_agree(int64_t a, int64_t b) { return a == b || a == any_size || b == any_size; }
bool sizes_agree(const Ints& a, const Ints& b);

/// The sizes that two arrays broadcast to, by NumPy's rule.
Ints broadcast_sizes(std::string_view op, const Ints& a, const Ints& b);
/// True if `from` broadcasts to exactly `to`.
bool broadcasts_to(const Ints& from, const Ints& to);

/// An axis in [0, rank), from one that may count from the end.
int normalize_axis(std::string_view op, int64_t axis, int rank);
/// The same for several distinct axes, in the order given.
Ints normalize_axes(std::string_view op, const Ints& axes, int rank);

/// first, first + 1, ..., last - 1
Ints axis_range(int first, int last);

inline int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

}  // namespace detail
}  // namespace brim
