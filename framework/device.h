#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace brim {

/// Where a tensor's memory lives. Made from its name: "cpu" or "cuda".
class Device {
 public:
  enum class Kind : uint8_t { cpu, cuda };

  constexpr Device(Kind kind = Kind::cpu) : kind_(kind) {}
  Device(std::string_view name);
  Device(const std::string& name) : Device(std::string_view(name)) {}
  Device(const char* name) : Device(std::string_view(name)) {}

  constexpr Kind kind() const { return kind_; }
  constexpr bool is_cpu() const { return kind_ == Kind::cpu; }

  friend bool operator==(Device a, Device b) = default;

 private:
  Kind kind_;
};

std::string to_string(Device device);

namespace detail {
/// Throws unless tensors can live on `device`.
void require_available(Device device);
}  // namespace detail

}  // namespace brim
