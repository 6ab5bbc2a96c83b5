#pragma once

#include <dlfcn.h>

#include <string>

#include "brim/framework/util/check.h"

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

/// An `Api`, or the reason why it could not be made.
template <class Api>
struct Loaded {
  const Api* api = nullptr;
  std::string failure;
};

/// Tries once. The result is never destroyed: static tensors may outlive it otherwise.
template <class Api>
const Loaded<Api>& load_once() {
  static const auto* instance = [] {
    auto* loaded = new Loaded<Api>;
    try {
      loaded->api = new Api;
    } catch (const Error& error) {
      loaded->failure = error.what();
    }
    return loaded;
  }();
  return *instance;
}

}  // namespace brim::detail::cuda

// Declares a member that calls a function of the member `library`. In two steps, since a name may be a macro for its
// latest version, as cuMemcpyHtoD is for cuMemcpyHtoD_v2.
#define BRIM_IMPORT(name) BRIM_IMPORT_SYMBOL(name)
#define BRIM_IMPORT_SYMBOL(name) \
  decltype(::name)* name = library.find<decltype(::name)>(#name)  // NOLINT(*-parentheses)
