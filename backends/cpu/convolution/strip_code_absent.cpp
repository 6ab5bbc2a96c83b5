// Stands for strip_code.cpp on processors other than x86-64, where the general kernels take every layer.

#include "brim/backends/cpu/convolution/strip_code.h"

namespace brim::detail::cpu {

int64_t StripCode::max_pixels(bool /*is_depthwise*/, int64_t /*channels*/) { return 0; }

std::shared_ptr<const StripCode> StripCode::compile(const StripLayout& /*layout*/) { return nullptr; }

}  // namespace brim::detail::cpu
