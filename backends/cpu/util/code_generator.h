#pragma once

// oneDNN and PyTorch carry other versions of Xbyak, whose symbols must not meet these.
#define Xbyak brim_xbyak
#include <xbyak/xbyak.h>

namespace brim::detail::cpu {

/// What `make` returns, or null if the system lets no program make code.
template <class Make>
auto if_code_is_allowed(const Make& make) -> decltype(make()) {
  try {
    return make();
  } catch (const Xbyak::Error& error) {
    if (error != Xbyak::ERR_CANT_PROTECT && error != Xbyak::ERR_CANT_ALLOC) throw;
    return nullptr;
  }
}

}  // namespace brim::detail::cpu
