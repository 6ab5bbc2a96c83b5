#pragma once

#include <memory>
#include <utility>

#include "brim/framework/tracing.h"

namespace brim {

/// A plain value, shared by its copies, that a trace may depend on: after a change, `hybridize` traces again.
/// A module's training flag is one. Use it for any attribute of your own that changes between calls.
template <class T>
class Setting {
 public:
  Setting(T value = {}) : value_(std::make_shared<T>(std::move(value))) {}

  const T& get() const {
    if (detail::Tracer* tracer = detail::current_tracer()) {
      tracer->assume([value = value_, seen = *value_] { return *value == seen; });
    }
    return *value_;
  }
  void set(T value) const { *value_ = std::move(value); }

  operator const T&() const { return get(); }
  Setting& operator=(T value) {
    set(std::move(value));
    return *this;
  }

 private:
  std::shared_ptr<T> value_;
};

}  // namespace brim
