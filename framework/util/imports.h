#pragma once

#include <string>

#include "brim/framework/error.h"

// For libraries that are opened at their first use, so that a program starts without them.
namespace brim::detail {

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
