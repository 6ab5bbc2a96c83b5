#pragma once

#include <memory>
#include <utility>

#include "brim/framework/state/deep_copy.h"
#include "brim/framework/tracing.h"

namespace brim {

/// A plain value, shared by its copies, that a trace may depend on: after a change, `hybridize` traces again.
/// A module's training flag is one. Use it for any attribute of your own that changes between calls.
template <class T>
class Setting {
 public:
  Setting(T value = {}) : value_(std::make_shared<T>(std::move(value))) {}
  Setting(const Setting& other)
      : value_(detail::DeepCopy::of(other.value_, [&] { return std::make_shared<T>(*other.value_); })) {}
  Setting& operator=(const Setting&) = default;
  ~Setting() = default;

  const T& get() const {
    if (detail::Tracer* tracer = detail::current_tracer()) {
      tracer->assumptions().read_setting(
          value_, [seen = *value_](const void* now) { return *static_cast<const T*>(now) == seen; });
    }
    return *value_;
  }
  /// In a hybridized function, every call sets it.
  void set(T value) const {
    if (detail::Tracer* tracer = detail::current_tracer()) {
      tracer->assumptions().write_setting(value_, [value](void* now) {
        if (!(*static_cast<T*>(now) == value)) *static_cast<T*>(now) = value;
      });
    }
    *value_ = std::move(value);
  }

  operator const T&() const { return get(); }
  Setting& operator=(T value) {
    set(std::move(value));
    return *this;
  }

 private:
  std::shared_ptr<T> value_;
};

}  // namespace brim
