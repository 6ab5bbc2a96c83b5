#pragma once

#include <dlfcn.h>

#include <string>

#include "brim/framework/check.h"

namespace brim::detail {

/// A library that is opened at run time and never closed. Throws if it, or a function of it, is missing.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string name)
      : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail<Error>("{}", dlerror());
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    check<Error>(address != nullptr, "{} is too old: it lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_;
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

}  // namespace brim::detail

// Declares a member that calls a function of the member `library`. In two steps, since a name may be a macro for its
// latest version, as cuMemcpyHtoD is for cuMemcpyHtoD_v2.
#define BRIM_IMPORT(name) BRIM_IMPORT_SYMBOL(name)
#define BRIM_IMPORT_SYMBOL(name) \
  decltype(::name)* name = library.find<decltype(::name)>(#name)  // NOLINT(*-parentheses)
