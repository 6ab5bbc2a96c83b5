#include "brim/framework/backend.h"

#include <algorithm>
#include <array>
#include <span>

#include "brim/framework/util/check.h"

namespace brim {
namespace {

constinit std::array<std::string_view, Device::max_count> device_names{"cpu"};
constinit std::array<const detail::Backend*, Device::max_count> backends{};
constinit size_t count = 1;

}  // namespace

Device::Device(std::string_view name) {
  const auto known = std::span(device_names).first(count);
  const auto found = std::ranges::find(known, name);
  if (found == known.end())
    detail::fail("unknown device '{}'; the devices are {}", name, detail::comma_separated(known));
  index_ = static_cast<uint8_t>(found - known.begin());
}

std::string to_string(Device device) { return std::string(device_names[device.index()]); }

namespace detail {

std::shared_ptr<std::byte> Backend::allocate_pinned(size_t bytes) const {
  return {new std::byte[bytes], std::default_delete<std::byte[]>()};
}

Device register_backend(const char* name, const Backend& backend) {
  check<Error>(count < device_names.size() && std::ranges::count(device_names, name) == 0, "cannot add the back end {}",
               name);
  device_names[count] = name;
  backends[count++] = &backend;
  return name;
}

const Backend& backend_of(Device device) { return *backends[device.index()]; }

void require_available(Device device) {
  if (device.is_cpu()) return;
  const std::string reason = backend_of(device).why_unavailable();
  check(reason.empty(), "device {} is not available: {}", device, reason);
}

void synchronize(Device device) {
  if (!device.is_cpu()) backend_of(device).synchronize();
}

void empty_device_caches() {
  for (size_t i = 1; i < count; ++i) backends[i]->empty_cache();
}

}  // namespace detail
}  // namespace brim
