#include "brim/framework/device.h"

#include "brim/framework/check.h"

namespace brim {

Device::Device(std::string_view name) : kind_(name == "cpu" ? Kind::cpu : Kind::cuda) {
  check(name == "cpu" || name == "cuda", "unknown device '{}'; the devices are cpu and cuda", name);
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : "cuda"; }

void detail::require_available(Device device) {
  check(device.is_cpu(), "device {} is not available: this build of Brim runs on the CPU only", device);
}

}  // namespace brim
