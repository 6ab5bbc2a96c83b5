#include "kernels.h"

const char* const brim::stand_in::host_shim = R"shim(
#include <string.h>
#include <ucontext.h>

#define __global__
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static

static struct {
  unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

// The builtins spare every compilation the parsing of <cmath>.
#define UNARY(name)                                                   \
  static float name(float x) { return __builtin_##name##f(x); }       \
  static double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                           \
  static float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  static double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(nearbyint) UNARY(round) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(expm1)
UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(erf)
BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(pow)

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
static int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static void atomicMax(long long* place, long long value) { *place = value > *place ? value : *place; }

// Threads that meet at barriers are coroutines. Each runs to its next barrier in turn.
namespace shim {

using Place = void* [5];
static struct Thread {
  Place place;
  bool is_started, is_done;
  char stack[1 << 16];
} threads[1024];
static Place scheduler;
static void (*kernel)(const char*);
alignas(8) static char argument[1 << 15];

// These cost no system call, as swapcontext does. GCC wants the two in different functions.
[[gnu::noinline]] static void jump(Place to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void yield() {
  if (!__builtin_setjmp(threads[threadIdx.x].place)) jump(scheduler);
}

static void run_thread() {
  for (;; yield()) {
    kernel(argument);
    threads[threadIdx.x].is_done = true;
  }
}

[[gnu::noinline]] static void resume(Thread& thread) {
  if (__builtin_setjmp(scheduler)) return;
  if (thread.is_started) jump(thread.place);
  thread.is_started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = thread.stack, .ss_size = sizeof(thread.stack)};
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

static void run_block_with_barriers() {
  for (unsigned done = 0; done < blockDim.x;) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      threads[threadIdx.x].is_done = false;
      resume(threads[threadIdx.x]);
      done += threads[threadIdx.x].is_done;
    }
    if (done > 0 && done < blockDim.x) __builtin_trap();  // only some threads reached a barrier
  }
}

static void launch(void (*call)(const char*), unsigned blocks, unsigned count, bool has_barriers) {
  kernel = call;
  gridDim.x = blocks;
  blockDim.x = count;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (has_barriers) run_block_with_barriers();
    for (threadIdx.x = 0; !has_barriers && threadIdx.x < count; ++threadIdx.x) call(argument);
  }
}

// With -fsanitize=kernel-address, the compiler reports each access here. Statics and the stack need no check.
static void (*check_access)(const void*, unsigned long);
extern "C" [[gnu::visibility("hidden")]] char __ehdr_start[], _end[];
[[gnu::no_sanitize_address]] static void access(const char* data, unsigned long bytes) {
  const bool is_own = (data >= __ehdr_start && data < _end) || (unsigned long)(data - (char*)&data) < 1 << 16;
  if (!is_own) check_access(data, bytes);
}

}  // namespace shim

#define HOOK(name, parameters, bytes) \
  extern "C" [[gnu::no_sanitize_address]] void __asan_##name##_noabort parameters { shim::access((char*)data, bytes); }
#define HOOKS(bytes) HOOK(load##bytes, (void* data), bytes) HOOK(store##bytes, (void* data), bytes)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK(loadN, (void* data, long size), size) HOOK(storeN, (void* data, long size), size)
extern "C" void __asan_handle_no_return() {}

static void __syncthreads() { shim::yield(); }

// Defines an `Entry`.
#define ENTRY(name, kernel, Arguments, has_barriers)                                                               \
  extern "C" unsigned long name(const char* bytes, unsigned long size, unsigned blocks, unsigned threads,          \
                                void (*check)(const void*, unsigned long)) {                                       \
    shim::check_access = check;                                                                                    \
    memcpy(shim::argument, bytes, size);                                                                           \
    const auto call = [](const char* argument) { kernel(*(const Arguments*)argument); };                           \
    if (size == sizeof(Arguments)) shim::launch(call, blocks, threads, has_barriers);                              \
    return sizeof(Arguments);                                                                                      \
  }
)shim";
