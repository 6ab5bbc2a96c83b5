#pragma once

#include <map>
#include <memory>

namespace brim::detail {

/// Until it is destroyed, the handles that this thread copies get state of their own: one twin for each original.
class DeepCopy {
 public:
  DeepCopy();
  ~DeepCopy();
  DeepCopy(const DeepCopy&) = delete;
  DeepCopy& operator=(const DeepCopy&) = delete;

  /// What a copy of a handle to `original` holds. `make` gives the twin, the first time that one is needed.
  template <class T, class Make>
  static std::shared_ptr<T> of(const std::shared_ptr<T>& original, const Make& make) {
    DeepCopy* scope = current();
    if (scope == nullptr || !original) return original;
    if (!scope->twins_.contains(original.get())) {
      const std::shared_ptr<T> twin = make();
      scope->twins_[original.get()] = scope->twins_[twin.get()] = twin;
    }
    return std::static_pointer_cast<T>(scope->twins_[original.get()]);
  }

 private:
  static DeepCopy* current();

  DeepCopy* outer_;
  std::map<const void*, std::shared_ptr<void>> twins_;
};

}  // namespace brim::detail
