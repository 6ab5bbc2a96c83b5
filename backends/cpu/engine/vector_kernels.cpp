// The float32 instructions on Highway vectors. This file is compiled once for each instruction set.

#include <cmath>

#include "brim/backends/cpu/engine/tile_kernels.h"
#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/framework/util/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/engine/vector_kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "brim/backends/cpu/util/vector_math-inl.h"
#include "brim/backends/cpu/util/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace {

template <Opcode Code, class D, class V>
HWY_INLINE auto compute(D d, V a, V b) {
  if constexpr (Code == Opcode::negative) return hn::Neg(a);
  if constexpr (Code == Opcode::abs) return hn::Abs(a);
  if constexpr (Code == Opcode::floor) return hn::Floor(a);
  if constexpr (Code == Opcode::ceil) return hn::Ceil(a);
  if constexpr (Code == Opcode::round) return hn::Round(a);
  if constexpr (Code == Opcode::trunc) return hn::Trunc(a);
  if constexpr (Code == Opcode::sqrt) return hn::Sqrt(a);
  if constexpr (Code == Opcode::exp) return exponential(d, a);
  if constexpr (Code == Opcode::expm1) return exponential_less_one(d, a);
  if constexpr (Code == Opcode::tanh) return hyperbolic_tangent(d, a);
  if constexpr (Code == Opcode::log) return with_log_limits(d, a, 0, hn::Log(d, a));
  if constexpr (Code == Opcode::log1p) return with_log_limits(d, a, -1, hn::Log1p(d, a));
  if constexpr (Code == Opcode::sin || Code == Opcode::cos) return periodic < Code == Opcode::sin > (d, a);
  if constexpr (Code == Opcode::erf) return error_function(d, a);
  if constexpr (Code == Opcode::add) return hn::Add(a, b);
  if constexpr (Code == Opcode::subtract) return hn::Sub(a, b);
  if constexpr (Code == Opcode::multiply) return hn::Mul(a, b);
  if constexpr (Code == Opcode::divide) return hn::Div(a, b);
  if constexpr (Code == Opcode::maximum) return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  if constexpr (Code == Opcode::minimum) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

/// The last elements go through the same code on one lane, so a result does not depend on its position.
template <class Step>
HWY_INLINE void for_each_vector(int64_t count, const Step& step) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + lanes <= count; i += lanes) step(d, i);
  for (; i < count; ++i) step(hn::CappedTag<float, 1>(), i);
}

/// The operand at position `Number`, if there is one, is a single element.
template <Opcode Code, int Number = -1>
void arithmetic(void* result, const void* first, const void* second, const void* /*third*/, int64_t count) {
  auto* out = static_cast<float*>(result);
  const auto* a = static_cast<const float*>(first);
  const auto* b = Code >= Opcode::add ? static_cast<const float*>(second) : a;
  const float number = Number == 1 ? *b : *a;
  const auto step = [=](auto d, int64_t i) HWY_ATTR {
    const auto x = Number == 0 ? hn::Set(d, number) : hn::LoadU(d, a + i);
    const auto y = Number == 1 ? hn::Set(d, number) : hn::LoadU(d, b + i);
    hn::StoreU(compute<Code>(d, x, y), d, out + i);
  };
  for_each_vector(count, step);
}

template <Opcode Code>
void fold_rows(float* out, const float* rows, int64_t count, int64_t columns) {
  const hn::CappedTag<float, min_folded_columns> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  // So that none waits for its own last result, and that narrow vectors round no more than wide ones.
  constexpr int64_t chains = std::max<int64_t>(2, 16 / hn::MaxLanes(decltype(d)()));
  const auto neutral = hn::Set(d, Code == Opcode::add ? -0.0F : -infinity);
  const int64_t whole = (columns - 1) / lanes * lanes;
  const auto overlap = hn::FirstN(d, whole + lanes - columns);
  for (int64_t row = 0; row < count; ++row, rows += columns) {
    hn::Vec<decltype(d)> sums[chains];
    for (auto& sum : sums) sum = neutral;
    sums[0] = hn::IfThenElse(overlap, neutral, hn::LoadU(d, rows + columns - lanes));
    for (int64_t i = 0; i < whole; i += chains * lanes) {
#pragma GCC unroll 16
      for (int64_t k = 0; k < chains; ++k) {
        if (i + k * lanes < whole) sums[k] = compute<Code>(d, sums[k], hn::LoadU(d, rows + i + k * lanes));
      }
    }
#pragma GCC unroll 16
    for (int64_t k = chains - 1; k > 0; --k) sums[(k - 1) / 2] = compute<Code>(d, sums[(k - 1) / 2], sums[k]);
    const auto all = sums[0];
    const bool adds = Code == Opcode::add || !hn::AllFalse(d, hn::IsNaN(all));
    out[row] = hn::GetLane(adds ? hn::SumOfLanes(d, all) : hn::MaxOfLanes(d, all));
  }
}

// The compiler vectorises the loops below for this instruction set, and packs the mixed widths well.

template <Opcode Code>
void compare(void* result, const void* first, const void* second, const void* /*third*/, int64_t count) {
  auto* __restrict out = static_cast<bool*>(result);
  const auto* a = static_cast<const float*>(first);
  const auto* b = static_cast<const float*>(second);
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (Code == Opcode::equal) out[i] = a[i] == b[i];
    if constexpr (Code == Opcode::not_equal) out[i] = a[i] != b[i];
    if constexpr (Code == Opcode::less) out[i] = a[i] < b[i];
    if constexpr (Code == Opcode::less_equal) out[i] = a[i] <= b[i];
  }
}

/// Squares and cubes are common in models, and a call for each element would take a hundred times as long.
template <bool IsNumber>
void raise(void* result, const void* first, const void* second, const void* /*third*/, int64_t count) {
  auto* out = static_cast<float*>(result);
  const auto* a = static_cast<const float*>(first);
  const auto* b = static_cast<const float*>(second);
  const float number = *b;
  for (int64_t i = 0; i < count; ++i) {
    const float n = IsNumber ? number : b[i];
    out[i] = n == 2 ? a[i] * a[i] : n == 3 ? a[i] * a[i] * a[i] : std::pow(a[i], n);
  }
}

void select(void* result, const void* condition, const void* first, const void* second, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float a = static_cast<const float*>(first)[i];
    const float b = static_cast<const float*>(second)[i];
    static_cast<float*>(result)[i] = static_cast<const uint8_t*>(condition)[i] != 0 ? a : b;
  }
}

template <class From, class To>
void cast(void* result, const void* source, const void* /*second*/, const void* /*third*/, int64_t count) {
  auto* __restrict out = static_cast<To*>(result);
  const auto* in = static_cast<const From*>(source);
  int64_t i = 0;
  if constexpr (std::is_same_v<From, BFloat16> || std::is_same_v<To, BFloat16>) {
#pragma GCC unroll 4
    for (; i + lanes <= count; i += lanes)
      store(std::is_same_v<To, BFloat16> ? with_short_nans(load(in + i)) : load(in + i), out + i);
  }
  for (; i < count; ++i) out[i] = convert<To>(in[i]);
}

// Only these instruction sets are sure to convert float16 in hardware, with infinities and ties done right.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
template <bool Widens>
void cast_float16(void* result, const void* source, const void* /*second*/, const void* /*third*/, int64_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  using From = std::conditional_t<Widens, Float16, float>;
  using To = std::conditional_t<Widens, float, Float16>;
  auto* out = static_cast<To*>(result);
  const auto* in = static_cast<const From*>(source);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    if constexpr (Widens) {
      hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, reinterpret_cast<const hwy::float16_t*>(in + i))), wide,
                 out + i);
    } else {
      hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(wide, in + i)), narrow, reinterpret_cast<hwy::float16_t*>(out + i));
    }
  }
  cast<From, To>(out + i, in + i, nullptr, nullptr, count - i);
}
#else
template <bool Widens>
constexpr TileKernel cast_float16 = nullptr;
#endif

TileKernel find_cast(DType from, DType to) {
  if (from == float32 && to == float16) return cast_float16<false>;
  if (from == float32 && to == bfloat16) return cast<float, BFloat16>;
  if (to != float32) return nullptr;
  if (from == float16) return cast_float16<true>;
  if (from == bfloat16) return cast<BFloat16, float>;
  return from == uint8 || from == bool_ ? cast<uint8_t, float> : nullptr;
}

template <int Number, Opcode... Codes>
TileKernel find_arithmetic(Opcode opcode) {
  TileKernel found = nullptr;
  ((found = opcode == Codes ? arithmetic<Codes, Number> : found), ...);
  return found;
}

}  // namespace

TileKernel find_kernel(Opcode opcode, DType operand, DType result) {
  if (opcode == Opcode::cast) return find_cast(operand, result);
  if (operand != float32) return nullptr;
  using enum Opcode;
  if (opcode == where) return select;
  if (opcode == power) return raise<false>;
  if (opcode == equal) return compare<equal>;
  if (opcode == not_equal) return compare<not_equal>;
  if (opcode == less) return compare<less>;
  if (opcode == less_equal) return compare<less_equal>;
  return find_arithmetic<-1, negative, abs, floor, ceil, round, trunc, sqrt, exp, expm1, log, log1p, sin, cos, tanh,
                         erf, add, subtract, multiply, divide, maximum, minimum>(opcode);
}

TileKernel find_number_kernel(Opcode opcode, int position) {
  using enum Opcode;
  if (opcode == power && position == 1) return raise<true>;
  return position == 0 ? find_arithmetic<0, add, subtract, multiply, divide, maximum, minimum>(opcode)
                       : find_arithmetic<1, add, subtract, multiply, divide, maximum, minimum>(opcode);
}

RowFoldKernel find_row_fold_kernel(Opcode combine) {
  if (combine == Opcode::add) return fold_rows<Opcode::add>;
  return combine == Opcode::maximum ? fold_rows<Opcode::maximum> : nullptr;
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_kernel);
HWY_EXPORT(find_number_kernel);
HWY_EXPORT(find_row_fold_kernel);

RowFoldKernel row_fold_kernel(Opcode combine) { return HWY_DYNAMIC_DISPATCH(find_row_fold_kernel)(combine); }

TileKernel number_kernel(Opcode opcode, int position) {
  return HWY_DYNAMIC_DISPATCH(find_number_kernel)(opcode, position);
}

TileKernel vector_kernel(Opcode opcode, DType operand, DType result) {
  return HWY_DYNAMIC_DISPATCH(find_kernel)(opcode, operand, result);
}

}  // namespace brim::detail::cpu
#endif
