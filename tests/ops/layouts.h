#pragma once

#include <brim/brim.h>

#include <array>
#include <string>

namespace brim::testing {

enum class Layout : uint8_t { row_major, transposed, channels_last, stepped, reversed };

inline constexpr std::array strided_layouts{
    std::pair{Layout::transposed, "transposed"}, std::pair{Layout::channels_last, "channels last"},
    std::pair{Layout::stepped, "stepped"}, std::pair{Layout::reversed, "reversed"}};

// These run no operator, so a fault in Brim's own views and copies cannot hide itself.

/// A copy of `x` in that layout. Gaps hold NaN, or a huge integer, which spoils a result that reads them.
Tensor with_layout(const Tensor& x, Layout layout);
/// The first position of `x` along `axis`, repeated with a stride of 0.
Tensor repeated_along(const Tensor& x, int axis);
/// The elements in row-major order.
std::string bytes_of(const Tensor& x);

}  // namespace brim::testing
