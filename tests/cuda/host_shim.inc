// What kernels use of CUDA, so that the host's compiler takes them. It comes before the prelude.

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

static struct Thread {
  ucontext_t context;
  bool is_done;
  char stack[1 << 16];
} threads[1024];
static ucontext_t scheduler;
static void (*kernel)(const char*);
static const char* argument;

static void run_thread() {
  kernel(argument);
  threads[threadIdx.x].is_done = true;
}

static void run_block_with_barriers() {
  for (Thread* thread = threads; thread < threads + blockDim.x; ++thread) {
    getcontext(&thread->context);
    thread->context.uc_stack = {.ss_sp = thread->stack, .ss_size = sizeof(thread->stack)};
    thread->context.uc_link = &scheduler;
    thread->is_done = false;
    makecontext(&thread->context, run_thread, 0);
  }
  for (unsigned done = 0; done < blockDim.x;) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      swapcontext(&scheduler, &threads[threadIdx.x].context);
      done += threads[threadIdx.x].is_done;
    }
    if (done > 0 && done < blockDim.x) __builtin_trap();  // only some threads reached a barrier
  }
}

static void launch(void (*call)(const char*), const char* bytes, unsigned blocks, unsigned count, bool has_barriers) {
  kernel = call;
  argument = bytes;
  gridDim.x = blocks;
  blockDim.x = count;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    if (has_barriers) run_block_with_barriers();
    for (threadIdx.x = 0; !has_barriers && threadIdx.x < count; ++threadIdx.x) call(bytes);
  }
}

}  // namespace shim

static void __syncthreads() { swapcontext(&shim::threads[threadIdx.x].context, &shim::scheduler); }

// Defines a `HostKernel`.
#define ENTRY(name, kernel, Arguments, has_barriers)                                                  \
  extern "C" unsigned long name(const char* bytes, unsigned long size, unsigned blocks, unsigned threads) { \
    const auto call = [](const char* argument) { kernel(*(const Arguments*)argument); };              \
    if (size == sizeof(Arguments)) shim::launch(call, bytes, blocks, threads, has_barriers);          \
    return sizeof(Arguments);                                                                         \
  }
