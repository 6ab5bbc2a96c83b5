#include "brim/backends/cuda/attention/source.h"

namespace brim::detail::cuda {

// A warp owns `depth` bands of 16 rows. Of each 16x8 block of sums, a thread has rows `group` and `group + 8`, and
// columns `2 * pair` and the next. One product's sums lie as the next wants its left side, so they stay in registers.
const std::string_view tiles_source = R"(
#ifdef __CUDA_ARCH__
inline uint32 shared_address(const char* place) { return uint32(__cvta_generic_to_shared(place)); }
inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// 16 bytes, of which those after the first `bytes` are zeros.
inline void copy_later(char* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}
inline void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four matrices of 8 rows of 16 bytes. Each thread names one row.
template <bool Transposes> void load_matrices(uint32 (&to)[4], const char* row) {
#define LOAD(suffix) asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
    : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)))
  if constexpr (Transposes) LOAD(".trans");
  else LOAD("");
}

template <class U> void multiply_add(float (&c)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define MULTIPLY(shape, type) asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 " \
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<U, bfloat16>) MULTIPLY("m16n8k16", "bf16");
  else if constexpr (is_same<U, float16>) MULTIPLY("m16n8k16", "f16");
  else MULTIPLY("m16n8k8", "tf32");
}
#endif

template <class U> uint32 packed(float low, float high) {
#ifdef __CUDA_ARCH__
  uint32 word;
  if constexpr (is_same<U, bfloat16>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return convert<U>(low).bits | uint32(convert<U>(high).bits) << 16;
#endif
}

constexpr int threads = 32 * warps, own_rows = 16 * depth * warps;
inline int lane() { return threadIdx.x % 32; }
inline int group() { return lane() / 4; }
inline int pair() { return lane() % 4; }
inline int warp_row() { return threadIdx.x / 32 * 16 * depth; }
inline float infinity() { return __uint_as_float(0x7f800000); }
inline bool is_finite(float x) { return fabs(x) < infinity(); }

template <class U> struct Matrix {
  U* data;
  Index rows, row_step, column_step;

  U& at(Index row, Index column) const { return data[row * row_step + column * column_step]; }
};

// It is filled up with zeros to a multiple of 16 columns. The gap after each row spreads a column over all banks.
template <int Rows, int Size, class U = T> struct Tile {
  using Element = U;
  static constexpr int columns = (Size + 15) / 16 * 16, pitch = columns * sizeof(U) + 16, bytes = Rows * pitch;
  char* data;

  U& at(int row, int column) const { return ((U*)(data + row * pitch))[column]; }

  void fill(const Matrix<U>& from, Index first) const {
    constexpr int width = is_aligned ? 16 / sizeof(U) : 1, per_row = columns / width;
    _Pragma("unroll 8") for (int done = 0; done < Rows * per_row; done += threads) {
      const unsigned i = done + threadIdx.x;
      const int row = i / per_row, column = i % per_row * width;
      if (Rows * per_row % threads != 0 && row >= Rows) break;
      const bool exists = first + row < from.rows && column < Size;
      if constexpr (is_aligned) {
        copy_later((char*)&at(row, column), from.data + (exists ? (first + row) * from.row_step + column : 0), exists ? 16 : 0);
      } else {
        at(row, column) = exists ? from.at(first + row, column) : U{};
      }
    }
  }
};

template <int Columns> struct Sums {
  float at[depth][Columns / 8][4] = {};

  // Each with its row among this thread's `2 * depth`, and its column.
  template <class Visit> __forceinline__ void for_each(Visit visit) {
    UNROLLED for (int i = 0; i < depth * Columns / 2; ++i) {
      const int band = i / (Columns / 2), block = i / 4 % (Columns / 8);
      visit(at[band][block][i % 4], 2 * band + i % 4 / 2, 8 * block + i % 2);
    }
  }
  __forceinline__ float& of(int row, int column) { return at[row / 2][column / 8][row % 2 * 2 + column % 2]; }
  __forceinline__ bool are_finite() {
    float zero = 0;
    for_each([&](float x, int, int) { zero = fmaf(x, 0, zero); });
    return zero == 0;
  }
};
// In the block, and in a tile.
inline int row_of(int row) { return warp_row() + 8 * row + group(); }
inline int column_of(int column) { return column + 2 * pair(); }

// The tensor cores drop the last 13 bits of a float32. Two more products, with what they drop, make up for that.
template <bool IsCareful> __forceinline__ void add_product(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
  if constexpr (splits_floats) {
    const auto head = [](uint32 x) { return IsCareful && !is_finite(__uint_as_float(x)) ? 0 : x; };
    const auto rest = [&](uint32 x) {
      return __float_as_uint(__uint_as_float(head(x)) - __uint_as_float(head(x) & 0xffffe000));
    };
    multiply_add<T>(sums, {rest(a[0]), rest(a[1]), rest(a[2]), rest(a[3])}, head(b0), head(b1));
    multiply_add<T>(sums, {head(a[0]), head(a[1]), head(a[2]), head(a[3])}, rest(b0), rest(b1));
  }
  multiply_add<T>(sums, a, b0, b1);
}

// They also round towards 0, which would add up in a long sum. So each step is summed by itself.
template <bool IsCareful> __forceinline__ void add_step(float (&sums)[4], const uint32 (&a)[4], uint32 b0, uint32 b1) {
  float part[4] = {};
  add_product<IsCareful>(splits_floats ? part : sums, a, b0, b1);
  UNROLLED for (int i = 0; i < 4 && splits_floats; ++i) sums[i] += part[i];
}

// The products of this warp's rows of `own` with each row of `other`.
template <bool IsCareful, class Own, class Other> __forceinline__ Sums<span> products(Own own, Other other) {
  Sums<span> sums;
  const char* left = own.data + (warp_row() + lane() % 16) * Own::pitch + lane() / 16 * 16;
  const char* right = other.data + (lane() / 16 * 8 + lane() % 8) * Own::pitch + lane() / 8 % 2 * 16;
  _Pragma("unroll 8") for (int byte = 0; byte < Own::columns * int(sizeof(T)); byte += 32) {
    uint32 a[depth][4], b[4];
    UNROLLED for (int m = 0; m < depth; ++m) load_matrices<false>(a[m], left + 16 * m * Own::pitch + byte);
    UNROLLED for (int n = 0; n < span / 8; n += 2) {
      load_matrices<false>(b, right + 8 * n * Own::pitch + byte);
      UNROLLED for (int m = 0; m < depth; ++m) {
        add_step<IsCareful>(sums.at[m][n], a[m], b[0], b[1]);
        add_step<IsCareful>(sums.at[m][n + 1], a[m], b[2], b[3]);
      }
    }
  }
  return sums;
}

// Adds the rows of `other`, times the weights. With care, a row of weight 0 has no effect whatever it holds.
template <bool IsCareful, class Other>
__forceinline__ void add_weighted(Sums<Other::columns>& sums, Sums<span>& weights, Other other) {
  constexpr int blocks = Other::columns / 8;
  if constexpr (IsCareful) {
    ROLLED for (int k = 0; k < span; ++k) {
      float found[2 * depth] = {};
      weights.for_each([&](float x, int row, int column) { found[row] = column == (k & ~6) ? x : found[row]; });
      UNROLLED for (float& x : found) x = __shfl_sync(whole_warp, x, 4 * group() + k % 8 / 2);
      sums.for_each([&](float& sum, int row, int column) {
        if (found[row] != 0) sum += found[row] * convert<float>(other.at(k, column_of(column)));
      });
    }
  } else if constexpr (sizeof(typename Other::Element) == 2) {
    const char* right = other.data + lane() % 16 * Other::pitch + lane() / 16 * 16;
    UNROLLED for (int k = 0; k < span / 16; ++k) {
      uint32 a[depth][4], b[4];
      UNROLLED for (int i = 0; i < 4 * depth; ++i) {
        const float* w = &weights.at[i / 4][2 * k + i % 4 / 2][i % 2 * 2];
        a[i / 4][i % 4] = packed<typename Other::Element>(w[0], w[1]);
      }
      UNROLLED for (int n = 0; n < blocks; n += 2) {
        load_matrices<true>(b, right + 16 * k * Other::pitch + 16 * n);
        UNROLLED for (int m = 0; m < depth; ++m) {
          multiply_add<T>(sums.at[m][n], a[m], b[0], b[1]);
          multiply_add<T>(sums.at[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
  } else {
    // The terms go in the order in which a thread has them. Here too the sums are short.
    UNROLLED for (int n = 0; n < blocks; ++n) {
      float parts[depth][4] = {};
      UNROLLED for (int k = 0; k < span / 8; ++k) {
        const auto b = [&](int i) { return __float_as_uint(other.at(column_of(8 * k + i), 8 * n + group())); };
        UNROLLED for (int m = 0; m < depth; ++m) {
          const auto a = [&](int i) { return __float_as_uint(weights.at[m][k][i]); };
          add_product<false>(splits_floats ? parts[m] : sums.at[m][n], {a(0), a(2), a(1), a(3)}, b(0), b(1));
        }
      }
      UNROLLED for (int i = 0; i < 4 * depth && splits_floats; ++i) sums.at[i / 4][n][i % 4] += parts[i / 4][i % 4];
    }
  }
}

template <int Size, class U, int Columns>
__forceinline__ void store_rows(Sums<Columns>& sums, const Matrix<U>& to, Index first) {
  sums.for_each([&](float x, int row, int column) {
    if (first + row_of(row) >= to.rows || column_of(column) >= Size) return;
    U* place = &to.at(first + row_of(row), column_of(column));
    if (!is_aligned) *place = convert<U>(x);
    else if (column % 2 == 0) store(Pack<U, 2>{convert<U>(x), convert<U>(sums.of(row, column + 1))}, place);
  });
}
)";

}  // namespace brim::detail::cuda
