#include "brim/framework/device.h"

#include "brim/framework/util/check.h"
#include "brim/backends/cuda/runtime/gpu.h"

namespace brim {

Device::Device(std::string_view name) : kind_(name == "cpu" ? Kind::cpu : Kind::cuda) {
  check(name == "cpu" || name == "cuda", "unknown device '{}'; the devices are cpu and cuda", name);
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : "cuda"; }

void detail::require_available(Device device) {
  if (device.is_cpu()) return;
  const std::string& reason = detail::cuda::why_unavailable();
  check(reason.empty(), "device {} is not available: {}", device, reason);
}

}  // namespace brim
