#include "brim/framework/util/ints.h"

#include <numeric>
#include <vector>

#include "brim/framework/util/check.h"

namespace brim {

std::string to_string(const Ints& values) {
  std::vector<std::string> parts;
  for (const int64_t value : values) parts.push_back(value == any_size ? "?" : std::to_string(value));
  return text("({}{})", comma_separated(parts), values.size() == 1 ? "," : "");
}

namespace detail {

int64_t add_sizes(std::string_view op, int64_t a, int64_t b) {
  if (a == any_size || b == any_size) return any_size;
  int64_t sum = 0;
  check(!__builtin_add_overflow(a, b, &sum) && sum != any_size, "{}: size {} + {} overflows 64 bits", op, a, b);
  return sum;
}

int64_t multiply_sizes(std::string_view op, int64_t a, int64_t b) {
  if (a == any_size || b == any_size) return any_size;
  int64_t product = 0;
  check(!__builtin_mul_overflow(a, b, &product) && product != any_size, "{}: size {} * {} overflows 64 bits", op, a, b);
  return product;
}

int64_t element_count(std::string_view op, const Ints& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count = multiply_sizes(op, count, size);
  return count;
}

bool sizes_agree(const Ints& a, const Ints& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](int64_t x, int64_t y) { return sizes_agree(x, y); });
}

Ints broadcast_sizes(std::string_view op, const Ints& a, const Ints& b) {
  const Ints& shorter = a.size() < b.size() ? a : b;
  Ints result = a.size() < b.size() ? b : a;
  int64_t* size = result.end() - shorter.size();
  for (const int64_t other : shorter) {
    if (other != 1) {
      check(*size == 1 || sizes_agree(*size, other), "{}: shapes {} and {} do not broadcast", op, a, b);
      if (*size == 1 || *size == any_size) *size = other;
    }
    ++size;
  }
  return result;
}

bool broadcasts_to(const Ints& from, const Ints& to) {
  return from.size() <= to.size() && std::equal(from.begin(), from.end(), to.end() - from.size(),
                                                [](int64_t a, int64_t b) { return a == 1 || sizes_agree(a, b); });
}

int normalize_axis(std::string_view op, int64_t axis, int rank) {
  check(axis >= -rank && axis < rank, "{}: axis {} is out of range for a tensor with {} axes", op, axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints normalize_axes(std::string_view op, const Ints& axes, int rank) {
  Ints result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(op, given, rank);
    check(std::count(result.begin(), result.end(), axis) == 0, "{}: axes {} name axis {} twice", op, axes, axis);
    result.push_back(axis);
  }
  return result;
}

Ints axis_range(int first, int last) {
  Ints axes(std::max(0, last - first));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace detail
}  // namespace brim
