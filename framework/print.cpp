#include <cmath>
#include <ostream>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace {

constexpr int64_t max_elements = 1000;  // a larger tensor shows only its edges
constexpr int64_t edge_items = 3;
constexpr size_t line_width = 100;
constexpr std::string_view prefix = "tensor(";

class Printer {
 public:
  explicit Printer(const detail::Array& array) : array_(array), abridged_(array.count() > max_elements) {
    collect(0, array.data);
    choose_format();
    for (const Scalar& element : shown_) width_ = std::max(width_, format(element).size());
  }

  std::string print() {
    write(0);
    return std::move(result_);
  }

 private:
  /// The indices shown on an axis, with -1 for the gap.
  std::vector<int64_t> indices(int axis) const {
    const int64_t size = array_.sizes[axis];
    std::vector<int64_t> result;
    for (int64_t i = 0; i < size; ++i) {
      const bool gap = abridged_ && i == edge_items && size > 2 * edge_items;
      result.push_back(gap ? -1 : i);
      if (gap) i = size - edge_items - 1;
    }
    return result;
  }

  void collect(int axis, const std::byte* data) {
    if (axis == array_.rank()) return shown_.push_back(Scalar::load(array_.dtype, data));
    for (const int64_t i : indices(axis)) {
      if (i >= 0) collect(axis + 1, data + i * array_.strides[axis] * item_size(array_.dtype));
    }
  }

  void choose_format() {
    bool whole = true;
    bool extreme = false;
    for (const Scalar& element : shown_) {
      const auto number = element.to<std::complex<double>>();
      for (const double part : {std::abs(number.real()), std::abs(number.imag())}) {
        if (!std::isfinite(part) || part == 0) continue;
        whole = whole && part == std::floor(part);
        extreme = extreme || part >= 1e8 || part < 1e-4;
      }
    }
    if (whole) real_format_ = "{:.0f}.";
    if (extreme) real_format_ = "{:.4e}";
  }

  std::string format_real(double value) const { return text(std::isfinite(value) ? real_format_ : "{}", value); }

  std::string format(const Scalar& element) const {
    if (!is_inexact(array_.dtype)) return to_string(element);
    const auto number = element.to<std::complex<double>>();
    if (!is_complex(array_.dtype)) return format_real(number.real());
    return text("{}{}{}j", format_real(number.real()), std::signbit(number.imag()) ? "" : "+",
                format_real(number.imag()));
  }

  void write(int axis) {
    if (axis == array_.rank()) {
      result_ += text("{:>{}}", format(shown_[written_++]), width_);
      return;
    }
    const size_t indent = prefix.size() + axis + 1;
    const size_t inner_axes = array_.rank() - axis - 1;
    const size_t per_line = std::max<size_t>(1, (line_width - indent) / (width_ + 2));
    result_ += '[';
    size_t position = 0;
    for (const int64_t i : indices(axis)) {
      if (position > 0) {
        const size_t breaks = inner_axes > 0 ? std::min<size_t>(inner_axes, 2) : size_t{position % per_line == 0};
        result_ += breaks == 0 ? ", " : "," + std::string(breaks, '\n') + std::string(indent, ' ');
      }
      ++position;
      if (i < 0) {
        result_ += "...";
      } else {
        write(axis + 1);
      }
    }
    result_ += ']';
  }

  const detail::Array& array_;
  bool abridged_;
  std::vector<Scalar> shown_;
  std::string_view real_format_ = "{:.4f}";
  size_t width_ = 0;
  size_t written_ = 0;
  std::string result_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const detail::Array& array = detail::array_of(tensor);
  if (detail::is_symbolic(tensor) || (tensor.is_cell() && detail::current_tracer() != nullptr)) {
    return text("tensor(traced, shape={}, dtype={})", array.sizes, array.dtype);
  }
  const Tensor value = array.device.is_cpu() ? tensor.value() : tensor.readable(array.dtype);
  std::string result(prefix);
  result += array.count() == 0 ? "[]" : Printer(detail::array_of(value)).print();
  if (array.count() == 0 || array.count() > max_elements) result += text(", shape={}", array.sizes);
  result += text(", dtype={}", array.dtype);
  if (!array.device.is_cpu()) result += text(", device={}", array.device);
  return result + (tensor.requires_grad() ? ", requires_grad=true)" : ")");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }
std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

}  // namespace brim
