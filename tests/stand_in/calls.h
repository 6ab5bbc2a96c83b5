#pragma once

#include <fmt/format.h>

#include <mutex>
#include <string>

// A stand-in for a GPU: one library that takes the place of the driver, NVRTC, cuBLASLt and cuDNN. What it does not
// define comes from the real ones, which it links. It ends the process at anything that they would not take.
namespace brim::stand_in {

[[noreturn]] void abort_with(const std::string& message);

template <class... Arguments>
void require(bool condition, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!condition) abort_with(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// Each entry point starts with one. It keeps out other threads, and counts the call.
class Call {
 public:
  explicit Call(std::string_view function);
  /// True if a test has asked for that.
  bool fails() const { return fails_; }
  const std::string& name() const { return name_; }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  std::string name_;
  bool fails_;
};

void count(const std::string& name);
bool is_on(const std::string& option);

/// One that is never destroyed, since static tensors are freed late.
template <class T>
T& the() {
  static auto* instance = new T;
  return *instance;
}

}  // namespace brim::stand_in

/// The real library's function of that name.
#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))
