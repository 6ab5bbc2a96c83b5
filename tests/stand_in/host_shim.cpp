#include "kernels.h"

const char* const brim::stand_in::host_shim = R"shim(
#include <string.h>
#include <ucontext.h>

#define __global__
#define __launch_bounds__(...)
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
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
static float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
static float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static void atomicMax(long long* place, long long value) { *place = value > *place ? value : *place; }

alignas(16) static char shared_memory[228 << 10];

// Threads that meet are coroutines. Each runs to its next meeting in turn, and a warp runs on to the block's barrier.
namespace shim {

using Place = void* [5];
static struct Thread {
  Place place;
  bool is_started;
  enum Stop { at_warp, at_block, at_end } stop;
  unsigned offers[2][8], exchanges;
  char stack[1 << 16];
} threads[1024];
static Place scheduler;
static void (*kernel)(const char*);
alignas(8) static char argument[1 << 15];

// These cost no system call, as swapcontext does. GCC wants the two in different functions.
[[gnu::noinline]] static void jump(Place to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] static void yield(Thread::Stop stop) {
  threads[threadIdx.x].stop = stop;
  if (!__builtin_setjmp(threads[threadIdx.x].place)) jump(scheduler);
}

static void run_thread() {
  for (;; yield(Thread::at_end)) kernel(argument);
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
  do {
    for (unsigned first = 0; first < blockDim.x; first += 32) {
      do {
        for (threadIdx.x = first; threadIdx.x < first + 32; ++threadIdx.x) {
          resume(threads[threadIdx.x]);
          if (threads[threadIdx.x].stop != threads[first].stop) __builtin_trap();  // only some threads have met
        }
      } while (threads[first].stop == Thread::at_warp);
      if (threads[first].stop != threads[0].stop) __builtin_trap();
    }
  } while (threads[0].stop != Thread::at_end);
}

// What each thread of this warp has offered. A thread may make its next offer before the others have read this one.
struct Offers {
  unsigned turn;
  template <class T> T of(unsigned lane) const {
    T value;
    memcpy(&value, threads[threadIdx.x / 32 * 32 + lane].offers[turn], sizeof(T));
    return value;
  }
};
template <class T> static Offers offer(const T& value) {
  const unsigned turn = threads[threadIdx.x].exchanges++ % 2;
  memcpy(threads[threadIdx.x].offers[turn], &value, sizeof(T));
  yield(Thread::at_warp);
  return {turn};
}

static void launch(void (*call)(const char*), unsigned blocks, unsigned count, bool has_barriers) {
  kernel = call;
  gridDim.x = blocks;
  blockDim.x = count;
  if (has_barriers) memset(shared_memory, 0xff, sizeof(shared_memory));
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

static void __syncthreads() { shim::yield(shim::Thread::at_block); }
static bool __syncthreads_or(bool own) {
  static bool votes[1024];
  votes[threadIdx.x] = own;
  __syncthreads();
  const bool any = memchr(votes, true, blockDim.x) != nullptr;
  __syncthreads();
  return any;
}
template <class T> static T __shfl_sync(unsigned, T own, int lane) { return shim::offer(own).template of<T>(lane); }
template <class T> static T __shfl_xor_sync(unsigned all, T own, int bits) {
  return __shfl_sync(all, own, threadIdx.x % 32 ^ bits);
}

// The instructions of attention/tiles.cpp, as the PTX manual describes them.
static float power_of_two(float x) { return __builtin_exp2f(x); }
static void copy_later(char* to, const void* from, int bytes) { memcpy(memset(to, 0, 16), from, bytes); }
static void finish_copies() {}

template <bool Transposes> static void load_matrices(unsigned (&to)[4], const char* row) {
  const shim::Offers rows = shim::offer(row);
  const unsigned group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    const auto at = [&](int y, int x) -> unsigned { return rows.of<const unsigned short*>(8 * i + y)[x]; };
    if ((unsigned long)row % 16 != 0) __builtin_trap();
    to[i] = Transposes ? at(2 * pair, group) | at(2 * pair + 1, group) << 16
                       : at(group, 2 * pair) | at(group, 2 * pair + 1) << 16;
  }
}

template <class T> static void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Words { unsigned at[6]; };
  const shim::Offers all = shim::offer(Words{a[0], a[1], a[2], a[3], b0, b1});
  const auto value = [](unsigned word, int part) {
    if constexpr (sizeof(T) == 4) return __uint_as_float(word & 0xffffe000);
    else return widen(T{(unsigned short)(word >> 16 * part)});
  };
  double exact[4] = {sums[0], sums[1], sums[2], sums[3]};
  for (int k = 0; k < 4; ++k) {
    const Words left = all.of<Words>(threadIdx.x % 32 / 4 * 4 + k);
    for (int i = 0; i < 4; ++i) {
      const Words right = all.of<Words>((threadIdx.x % 4 * 2 + i % 2) * 4 + k);
      for (int half = 0; half < 2; ++half) {
        for (int part = 0; part < 4 / sizeof(T); ++part) {
          exact[i] += double(value(left.at[2 * half + i / 2], part)) * value(right.at[4 + half], part);
        }
      }
    }
  }
  // The tensor cores round their sums towards 0.
  for (int i = 0; i < 4; ++i) {
    const float nearest = exact[i];
    const bool is_past = __builtin_isfinite(nearest) && __builtin_fabs(nearest) > __builtin_fabs(exact[i]);
    sums[i] = __uint_as_float(__float_as_uint(nearest) - is_past);
  }
}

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
