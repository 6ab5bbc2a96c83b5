#include "brim/framework/runtime/cpu_quota.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>

namespace brim::detail {
namespace {

constexpr int64_t unlimited = std::numeric_limits<int>::max();

/// For no limit, version 2 says "max" and version 1 says -1.
int64_t quota_of(const std::string& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : unlimited;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& membership, const std::string& mount) {
  int64_t least = unlimited;
  std::ifstream lines(membership);
  // "0::/a/b" in version 2, and "4:cpu,cpuacct:/a/b" in version 1.
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = controllers.empty() ? mount : mount + "/cpu";
    // Each group above binds too. A container may see only its own, as the root, whatever the path says.
    for (size_t end = path.size(); end > 0 && end != std::string::npos; end = path.rfind('/', end - 1)) {
      least = std::min(least, quota_of(root + path.substr(0, end)));
    }
    least = std::min(least, quota_of(root));
  }
  return least < unlimited ? std::optional(static_cast<int>(least)) : std::nullopt;
}

}  // namespace brim::detail
