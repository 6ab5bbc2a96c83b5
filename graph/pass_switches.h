#pragma once

#include <string>
#include <string_view>
#include <vector>

// For finding out what a pass gains, or which one is at fault. The passes may change in any release.
namespace brim::experimental {

/// In the order in which they run.
std::vector<std::string> list_passes();

/// For all threads, and from the next call on.
void set_pass_enabled(std::string_view name, bool enabled);

}  // namespace brim::experimental
