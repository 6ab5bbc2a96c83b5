#pragma once

#include <optional>
#include <string>

namespace brim::detail {

/// How many processors' worth of time the process's control groups allow, rounded up. Empty if they set no limit.
/// `membership` is the file that names its groups, and `mount` the folder that holds them.
std::optional<int> cpu_quota(const std::string& membership = "/proc/self/cgroup",
                             const std::string& mount = "/sys/fs/cgroup");

}  // namespace brim::detail
