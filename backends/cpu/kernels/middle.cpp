#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

constexpr int max_bucket_bits = 11;  // their counts fit in the first-level cache
constexpr int64_t few_keys = 8;

/// Unsigned integers that order like the numbers they stand for. NaNs lie beyond the infinities.
template <class T>
struct Keys {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int top_bit = 8 * sizeof(T) - 1;
  static constexpr Key sign = std::is_signed_v<T> ? Key{1} << top_bit : 0;

  static Key flips(Key is_negative) { return std::is_floating_point_v<T> ? (0 - is_negative) | sign : sign; }
  static Key of(T number) { return std::bit_cast<Key>(number) ^ flips(std::bit_cast<Key>(number) >> top_bit); }
  static T number(Key key) { return std::bit_cast<T>(key ^ flips(~key >> top_bit)); }
};

template <class Key>
std::pair<Key, Key> bounds_of(const Key* keys, int64_t count) {
  Key low = keys[0];
  Key high = keys[0];
  for (int64_t i = 0; i < count; ++i) {
    low = std::min(low, keys[i]);
    high = std::max(high, keys[i]);
  }
  return {low, high};
}

/// The keys of ranks `rank` and `rank + gap`, for a gap of 0 or 1. Each round counts the keys into buckets and keeps
/// those that hold the ranks. Unlike quickselect, it never branches on a key.
template <class Key>
std::pair<Key, Key> select(Key* keys, int64_t count, int64_t rank, int64_t gap, std::pair<Key, Key> bounds) {
  std::array<int64_t, size_t{1} << max_bucket_bits> counts;
  while (count > few_keys && bounds.first != bounds.second) {
    const Key low = bounds.first;
    const int bits = std::min<int>(max_bucket_bits, std::bit_width(static_cast<uint64_t>(count)) - 2);
    const int shift = std::max(0, static_cast<int>(std::bit_width(bounds.second - low)) - bits);
    std::fill_n(counts.begin(), size_t{1} << bits, 0);
    for (int64_t i = 0; i < count; ++i) ++counts[(keys[i] - low) >> shift];

    Key bucket = 0;
    while (rank >= counts[bucket]) rank -= counts[bucket++];
    if (rank + gap == counts[bucket]) {
      std::pair<Key, Key> neighbours = bounds;
      for (int64_t i = 0; i < count; ++i) {
        const bool is_below = (keys[i] - low) >> shift <= bucket;
        neighbours.first = std::max(neighbours.first, is_below ? keys[i] : low);
        neighbours.second = std::min(neighbours.second, is_below ? bounds.second : keys[i]);
      }
      return neighbours;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Key key = keys[i];
      keys[kept] = key;
      kept += (key - low) >> shift == bucket ? 1 : 0;
    }
    count = kept;
    bounds = bounds_of(keys, count);
  }
  if (bounds.first != bounds.second) std::sort(keys, keys + count);
  return {keys[rank], keys[rank + gap]};
}

template <class T>
std::pair<T, T> middle_of(const T* line, std::vector<typename Keys<T>::Key>& keys) {
  const int64_t count = std::ssize(keys);
  std::transform(line, line + count, keys.begin(), [](T number) { return Keys<T>::of(number); });
  const auto bounds = bounds_of(keys.data(), count);
  if constexpr (std::is_floating_point_v<T>) {
    constexpr T infinity = std::numeric_limits<T>::infinity();
    constexpr T nan = std::numeric_limits<T>::quiet_NaN();
    if (bounds.first < Keys<T>::of(-infinity) || bounds.second > Keys<T>::of(infinity)) return {nan, nan};
  }
  const auto [lower, upper] = select(keys.data(), count, (count - 1) / 2, 1 - count % 2, bounds);
  return {Keys<T>::number(lower), Keys<T>::number(upper)};
}

using Complex = std::complex<double>;

std::pair<Complex, Complex> middle_of(const Complex* line, std::vector<Complex>& numbers) {
  const Complex* end = line + numbers.size();
  const Complex* nan = std::find_if(line, end, [](Complex z) { return std::isnan(z.real()) || std::isnan(z.imag()); });
  if (nan != end) return {*nan, *nan};
  const auto precedes = [](Complex a, Complex b) {
    return std::pair(a.real(), a.imag()) < std::pair(b.real(), b.imag());
  };
  std::copy(line, end, numbers.begin());
  const auto upper = numbers.begin() + std::ssize(numbers) / 2;
  std::nth_element(numbers.begin(), upper, numbers.end(), precedes);
  return {numbers.size() % 2 == 1 ? *upper : *std::max_element(numbers.begin(), upper, precedes), *upper};
}

/// Converts to T, which holds every value of the dtype, with `axis` innermost.
template <class T, class Scratch = Keys<T>::Key>
void middle_as(const Array& input, const Array& output, int axis) {
  Ints order = memory_order(input);
  std::stable_partition(order.begin(), order.end(), [&](int64_t other) { return other != axis; });
  const StagedInput from(input, dtype_of<T>(), order);
  const StagedOutput to(output, dtype_of<T>(), order);
  const int64_t length = input.sizes[axis];
  const int64_t width = output.sizes[axis];
  parallel_for(output.count() / width, length, [&](int64_t begin, int64_t end) {
    std::vector<Scratch> scratch(length);
    for (int64_t line = begin; line < end; ++line) {
      T* result = to->as<T>() + line * width;
      std::tie(result[0], result[width - 1]) = middle_of(from->as<const T>() + line * length, scratch);
    }
  });
  to.commit();
}

void middle(const Array& input, const Array& output, int axis) {
  if (output.count() == 0) return;
  const DType dtype = compute_dtype(input.dtype);
  if (is_complex(dtype)) return middle_as<Complex, Complex>(input, output, axis);
  if (dtype == float32) return middle_as<float>(input, output, axis);
  if (dtype == float64) return middle_as<double>(input, output, axis);
  if (dtype == uint64) return middle_as<uint64_t>(input, output, axis);
  if (dtype == int64 || dtype == uint32) return middle_as<int64_t>(input, output, axis);
  middle_as<int32_t>(input, output, axis);
}

}  // namespace

BRIM_AT_STARTUP { kernels::middle.set(Device(), middle); }

}  // namespace brim::detail::cpu
