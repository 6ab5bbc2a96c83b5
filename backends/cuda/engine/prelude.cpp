// The device's counterpart of framework/util/dispatch.h and backends/cpu/engine/scalar_kernels.cpp. The two sides must
// agree.

#include "brim/backends/cuda/engine/prelude.h"

#include "brim/backends/cuda/engine/launch.h"
#include "brim/framework/util/check.h"

namespace brim::detail::cuda {
namespace {

/// Each type has the name of its dtype.
constexpr const char* element_types = R"(
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };
template <class T> struct alignas(2 * sizeof(T)) Complex { T re, im; };
using complex64 = Complex<float>;
using complex128 = Complex<double>;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;
template <class T> constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;
template <class T> constexpr bool is_integer = !is_half<T> && !is_real<T> && !is_complex<T>;
template <class T> constexpr bool is_signed = T(-1) < T(0);
)";

/// Nest, Divisor and Slot are filled in by `Words`.
constexpr const char* addressing = R"(
#define KERNEL_WITH_BOUNDS(name, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) run(const __grid_constant__ Arguments name)
#define KERNEL(name) KERNEL_WITH_BOUNDS(name, block_threads)
// Left to itself, the compiler saves registers by waiting for each load in turn. This lets it use 80.
#define KERNEL_WITH_MANY_LOADS(name) KERNEL_WITH_BOUNDS(name, block_threads, 3)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

inline int32 first_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
inline int32 thread_count() { return gridDim.x * blockDim.x; }
template <class T> T smaller(T a, T b) { return b < a ? b : a; }
constexpr unsigned whole_warp = ~0U;
#ifdef __CUDA_ARCH__
extern __shared__ __align__(16) char shared_memory[];
#endif

// An address, or one element of any type.
struct Slot { uint64 words[2]; };
template <class T> T* address(const Slot& slot) { return reinterpret_cast<T*>(slot.words[0]); }
template <class T, class Bits> T element(const Bits& slot) {
  T value;
  memcpy(&value, &slot, sizeof(T));
  return value;
}

struct Divisor { int64 size, multiplier, shift; };
inline int32 operator/(int32 n, const Divisor& d) { return (__umulhi(n, uint32(d.multiplier)) + n) >> int32(d.shift); }
inline int64 operator/(int64 n, const Divisor& d) { return n / d.size; }
// Returns the index along an axis, and leaves in `position` that among the axes outside it.
template <class Index> Index peel(Index& position, const Divisor& axis, bool is_outermost = false) {
  const Index outer = is_outermost ? 0 : position / axis, index = position - outer * Index(axis.size);
  position = outer;
  return index;
}

template <int Rank, int Arrays> struct Nest { Divisor sizes[Rank]; int64 strides[Arrays][Rank]; };
template <class Index, int Arrays> struct Offsets { Index of[Arrays]; };
// Moves every array to a position among the axes from First up to Last.
template <int First, int Last, int Rank, int Arrays, class Index>
Offsets<Index, Arrays> advance(const Nest<Rank, Arrays>& nest, Index position, Offsets<Index, Arrays> at = {}) {
  UNROLLED for (int axis = Last - 1; axis >= First; --axis) {
    const Index index = peel(position, nest.sizes[axis], axis == First);
    UNROLLED for (int i = 0; i < Arrays; ++i) at.of[i] += index * Index(nest.strides[i][axis]);
  }
  return at;
}

template <class T, int Width> struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack { T at[Width]; };
template <int Width, class T> Pack<T, Width> load(const T* from) { return *(const Pack<T, Width>*)from; }
template <class T, int Width> void store(const Pack<T, Width>& pack, T* to) { *(Pack<T, Width>*)to = pack; }
template <int Width, class T, class Index> Pack<T, Width> load(const T* from, Index step) {
  Pack<T, Width> pack;
  UNROLLED for (int j = 0; j < Width; ++j) pack.at[j] = from[j * step];
  return pack;
}
template <class T, int Width, class Index> void store(const Pack<T, Width>& pack, T* to, Index step) {
  UNROLLED for (int j = 0; j < Width; ++j) to[j * step] = pack.at[j];
}
)";

constexpr const char* conversions = R"(
inline float widen(bfloat16 value) { return __uint_as_float(uint32(value.bits) << 16); }
#ifdef __CUDA_ARCH__
inline float widen(float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
inline float16 narrow(float value) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return {bits};
}
#else
inline float widen(float16 value) { return __builtin_bit_cast(_Float16, value); }
inline float16 narrow(float value) { return __builtin_bit_cast(float16, _Float16(value)); }
#endif

inline bfloat16 shorten(float value) {
#if __CUDA_ARCH__ >= 800
  uint16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return {bits};
#else
  const uint32 word = __float_as_uint(value);
  return {uint16((value != value ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16)};
#endif
}

template <class To, class From> To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(widen(value));
  } else if constexpr (is_complex<To>) {
    using Part = decltype(To::re);
    if constexpr (is_complex<From>) return {Part(value.re), Part(value.im)};
    else return {Part(value), 0};
  } else if constexpr (is_complex<From>) {
    if constexpr (is_same<To, bool>) return value.re != 0 || value.im != 0;
    else return convert<To>(value.re);
  } else if constexpr (is_same<To, bool>) {
    return value != 0;
  } else if constexpr (is_same<To, float16>) {
    return narrow(float(value));
  } else if constexpr (is_same<To, bfloat16>) {
    return shorten(float(value));
  } else if constexpr (is_integer<To> && is_real<From>) {
    if (value > From(-0x1p63) && value < From(0x1p63)) return To(int64(value));
    if (is_same<To, uint64> && value > 0 && value < From(0x1p64)) return To(uint64(value));
    constexpr To least = is_signed<To> ? To(~0ULL << (8 * sizeof(To) - 1)) : To(0);
    return value > 0 ? To(~least) : value < 0 ? least : To(0);
  } else {
    return To(value);
  }
}
)";

/// The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
constexpr const char* complex_functions = R"(
template <class T> bool operator==(Complex<T> a, Complex<T> b) { return a.re == b.re && a.im == b.im; }
template <class T> bool operator!=(Complex<T> a, Complex<T> b) { return !(a == b); }
template <class T> bool operator<(Complex<T> a, Complex<T> b) { return a.re < b.re || (a.re == b.re && a.im < b.im); }
template <class T> Complex<T> operator-(Complex<T> a) { return {-a.re, -a.im}; }
template <class T> Complex<T> operator+(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> Complex<T> operator-(Complex<T> a, Complex<T> b) { return {a.re - b.re, a.im - b.im}; }
template <class T> Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
// Smith's method, which squares nothing and so does not overflow early.
template <class T> Complex<T> operator/(Complex<T> a, Complex<T> b) {
  if (b.re == 0 && b.im == 0) return {a.re / b.re, a.im / b.re};
  if (fabs(b.re) < fabs(b.im)) {
    a = {a.im, -a.re};
    b = {b.im, -b.re};
  }
  const T ratio = b.im / b.re, scale = b.re + b.im * ratio;
  return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
}

template <class T> Complex<T> times_i(Complex<T> z) { return {-z.im, z.re}; }
template <class T> Complex<T> sqrt(Complex<T> z) {
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const T major = sqrt(fabs(z.re) / 2 + hypot(z.re, z.im) / 2), minor = fabs(z.im) / (2 * major);
  return {z.re < 0 ? minor : major, copysign(z.re < 0 ? major : minor, z.im)};
}
template <class T> Complex<T> exp(Complex<T> z) {
  return {exp(z.re) * cos(z.im), z.im == 0 ? z.im : exp(z.re) * sin(z.im)};
}
template <class T> Complex<T> log(Complex<T> z) { return {log(hypot(z.re, z.im)), atan2(z.im, z.re)}; }
template <class T> Complex<T> sinh(Complex<T> z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
template <class T> Complex<T> cosh(Complex<T> z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
template <class T> Complex<T> tanh(Complex<T> z) {
  const T sine = sin(z.im), cosine = cos(z.im);
  if (fabs(z.re) > 20) return {copysign(T(1), z.re), 4 * sine * cosine * exp(-2 * fabs(z.re))};
  const T scale = sinh(z.re) * sinh(z.re) + cosine * cosine;
  return {sinh(z.re) * cosh(z.re) / scale, sine * cosine / scale};
}
template <class T> Complex<T> sin(Complex<T> z) { return -times_i(sinh(times_i(z))); }
template <class T> Complex<T> cos(Complex<T> z) { return cosh(times_i(z)); }
template <class T> Complex<T> tan(Complex<T> z) { return -times_i(tanh(times_i(z))); }
template <class T> Complex<T> asin(Complex<T> z) {
  const Complex<T> a = sqrt(Complex<T>{1 - z.re, -z.im}), b = sqrt(Complex<T>{1 + z.re, z.im});
  return {atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re)};
}
template <class T> Complex<T> acos(Complex<T> z) {
  const Complex<T> a = sqrt(Complex<T>{1 - z.re, -z.im}), b = sqrt(Complex<T>{1 + z.re, z.im});
  return {2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}
template <class T> Complex<T> atan(Complex<T> z) {
  const T x = z.re, y = fabs(z.im);
  return {atan2(2 * x, (1 - y) * (1 + y) - x * x) / 2, copysign(log1p(4 * y / (x * x + (1 - y) * (1 - y))) / 4, z.im)};
}
template <class T> Complex<T> pow(Complex<T> a, Complex<T> b) {
  return a.re == 0 && a.im == 0 && b.re > 0 ? Complex<T>{} : exp(b * log(a));
}
)";

constexpr const char* instructions = R"(
// Unsigned arithmetic wraps, where signed overflow would be undefined.
template <class T> auto wrapping(T a) {
  if constexpr (!is_integer<T>) return a;
  else if constexpr (sizeof(T) == 8) return uint64(a);
  else return uint32(a);
}
template <class T> bool is_negative(T a) {
  if constexpr (is_signed<T>) return a < 0;
  else return false;
}

template <class T> auto magnitude(T a) {
  if constexpr (is_complex<T>) return hypot(a.re, a.im);
  else if constexpr (is_real<T>) return fabs(a);
  else return is_negative(a) ? T(-wrapping(a)) : a;
}
template <class T> T sign(T a) {
  if constexpr (is_complex<T>) return a == T{} ? a : T{a.re / magnitude(a), a.im / magnitude(a)};
  else if constexpr (is_real<T>) return a == 0 || a != a ? a + 0 : copysign(T(1), a);
  else return T(is_negative(a) ? -1 : a != 0);
}
template <class T> T conjugate(T a) {
  if constexpr (is_complex<T>) return {a.re, -a.im};
  else return a;
}

template <class T> struct Division { T quotient, rest; };
template <class T> Division<T> divide_down(T a, T b) {
  if constexpr (is_integer<T>) {
    if (b == 0) return {0, 0};
    if (is_signed<T> && b == T(-1)) return {T(-wrapping(a)), 0};
    const T rest = a % b;
    const bool adjust = rest != 0 && is_negative(rest) != is_negative(b);
    return {T(a / b - adjust), T(adjust ? rest + b : rest)};
  } else {
    const T rest = fmod(a, b);
    if (b == 0) return {a / b, rest};
    const bool adjust = rest != 0 && (rest < 0) != (b < 0);
    return {round((a - rest) / b) - adjust, rest == 0 ? copysign(T(0), b) : adjust ? rest + b : rest};
  }
}

template <class T> T power(T base, T exponent) {
  if constexpr (is_integer<T>) {
    if (is_negative(exponent) && base != 1 && base != T(-1)) return 0;
    auto result = wrapping(T(1)), factor = wrapping(base);
    for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, factor *= factor) {
      if (rest & 1) result *= factor;
    }
    return T(result);
  } else {
    return exponent == T{} ? T{1} : pow(base, exponent);
  }
}
)";

/// Follows framework/util/philox.h.
constexpr const char* random_bits = R"(
inline Pack<uint32, 4> philox(uint64 seed, uint64 draw, uint64 block) {
  Pack<uint32, 4> x{uint32(block), uint32(block >> 32), uint32(draw), uint32(draw >> 32)};
  UNROLLED for (uint32 turn = 0; turn < 10; ++turn) {
    const uint64 first = 0xD2511F53ULL * x.at[0], second = 0xCD9E8D57ULL * x.at[2];
    x = {uint32(second >> 32) ^ x.at[1] ^ (uint32(seed) + turn * 0x9E3779B9U), uint32(second),
         uint32(first >> 32) ^ x.at[3] ^ (uint32(seed >> 32) + turn * 0xBB67AE85U), uint32(first)};
  }
  return x;
}
)";

}  // namespace

const std::string& prelude() {
  static const std::string source = text("constexpr int block_threads = {};", block_threads) + element_types +
                                    addressing + conversions + complex_functions + instructions + random_bits +
                                    "#line 1 \"kernel\"\n";
  return source;
}

}  // namespace brim::detail::cuda
