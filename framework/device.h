#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace brim {

/// Where a tensor's memory lives. Made from its name: "cpu" or "cuda".
class Device {
 public:
  /// How many back ends a program can have.
  static constexpr int max_count = 4;

  /// The CPU.
  constexpr Device() = default;
  Device(std::string_view name);
  Device(const std::string& name) : Device(std::string_view(name)) {}
  Device(const char* name) : Device(std::string_view(name)) {}

  constexpr bool is_cpu() const { return index_ == 0; }
  /// Less than `max_count`.
  constexpr int index() const { return index_; }

  friend bool operator==(Device a, Device b) = default;

 private:
  uint8_t index_ = 0;
};

std::string to_string(Device device);

namespace detail {
/// Throws unless tensors can live on `device`.
void require_available(Device device);
/// Waits until the device has done all that was asked of it.
void synchronize(Device device);
}  // namespace detail

}  // namespace brim
