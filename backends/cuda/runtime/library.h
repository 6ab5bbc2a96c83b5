#pragma once

#include <dlfcn.h>

#include <string>

#include "brim/framework/util/check.h"
#include "brim/framework/util/imports.h"

namespace brim::detail::cuda {

/// One of NVIDIA's libraries, opened at run time and never closed. Throws if it, or a function of it, is missing.
class Library {
 public:
  /// Looks in $BRIM_CUDA_LIBRARIES, where the dynamic loader does, and then in the toolkit and among NVIDIA's pip
  /// packages. From those last it first opens the files that match `companions`, which the library would ask the loader
  /// for in vain.
  explicit Library(std::string name, const char* companions = nullptr);

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    check<Error>(address != nullptr, "{} is too old: it lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace brim::detail::cuda
