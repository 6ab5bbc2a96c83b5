#pragma once

#include <cstdint>

// An interpreter with a global lock gives it up around kernels and files, and keeps it for the quick rest of a call.
namespace brim::detail {

using LongWorkHook = void (*)(void (*work)(const void*), const void* context);

/// `hook` must call `work(context)` on the same thread. Set it before any other thread uses Brim.
void set_long_work_hook(LongWorkHook hook);

/// Below this many elements a kernel ends sooner than another thread could wake.
inline constexpr int64_t long_work_elements = 16384;

void run_long(void (*work)(const void*), const void* context);

/// Calls `work`, which runs no code of the user's, through the hook if there is one.
template <class Work>
void run_long(const Work& work) {
  run_long([](const void* context) { (*static_cast<const Work*>(context))(); }, &work);
}

/// Each step of a loop calls the hook, which may throw to stop it, as on Ctrl-C in an interpreter.
void set_interrupt_hook(void (*hook)());
void check_interrupt();

}  // namespace brim::detail
