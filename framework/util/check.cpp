#include "brim/framework/util/check.h"

#include <fmt/format.h>

namespace brim::detail {

std::string formatted(std::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

}  // namespace brim::detail
