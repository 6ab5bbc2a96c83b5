#pragma once

#include <atomic>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "brim/framework/device.h"
#include "brim/framework/dim.h"
#include "brim/framework/dtype.h"
#include "brim/framework/scalar.h"
#include "brim/framework/state/member_link.h"

namespace brim {

class Operand;
class Tensor;
class TensorRow;

namespace detail {
class Assumptions;
extern std::atomic<int> traces_that_watch_handles;
}  // namespace detail

/// The axes of a reduction: one, several, or by default all.
class Axes {
 public:
  Axes() = default;
  template <std::integral T>
  Axes(T axis) : axes_(Ints{static_cast<int64_t>(axis)}) {}
  Axes(std::initializer_list<int64_t> axes) : axes_(axes) {}
  Axes(const Ints& axes) : axes_(axes) {}

  /// In [0, rank) and ascending. An error's message starts with `op`.
  Ints resolve(std::string_view op, int rank) const;

 private:
  std::optional<Ints> axes_;
};

/// Takes a hook away again. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  explicit HookHandle(std::function<void()> remove) : remove_(std::move(remove)) {}
  void remove() const { remove_(); }

 private:
  std::function<void()> remove_;
};

/// Sees a gradient, and returns the one to go on with, or an undefined tensor for the same.
using GradientHook = std::function<Tensor(const Tensor&)>;

/// A handle to an immutable n-dimensional array, or to a cell that holds one.
///
/// No operator changes its input. A cell (a Parameter, a Buffer, or a leaf that requires a gradient) is shared by all
/// copies of its handle, and `assign` gives it a new value.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): a default argument below needs it complete
  Tensor(const Tensor& other) : impl_(other.impl_) { other.note_use(); }
  Tensor(Tensor&& other) noexcept {
    other.note_use();
    impl_ = std::move(other.impl_);
  }
  ~Tensor() {
    if (watch_ != nullptr) [[unlikely]]
      end_watch();
  }

  // A temporary takes no new value, which would be lost: write `x[i] = v`, `index_assign`, or a cell's `assign`.
  Tensor& operator=(const Tensor& other) & { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) & noexcept {
    note_use();
    other.note_use();
    impl_ = std::move(other.impl_);
    return *this;
  }

  bool defined() const {
    if (!impl_) note_use();
    return impl_ != nullptr;
  }
  DType dtype() const;
  Device device() const;
  int ndim() const;
  Shape shape() const;
  Dim size(int64_t axis) const;
  Dim numel() const;
  /// The shape as plain integers. Under a trace this records a guard on every size.
  const Ints& sizes() const;

  // Reading data is an error under a trace.
  Scalar item() const;
  template <Element T>
  T item() const {
    return item().to<T>();
  }
  /// The elements in row-major order, converted to T.
  template <Element T>
  std::vector<T> to_vector() const {
    const Tensor dense = readable(dtype_of<T>());
    const auto* first = static_cast<const T*>(dense.data());
    return std::vector<T>(first, first + int64_t{dense.numel()});
  }
  /// The same into memory of one's own, such as a span or an array, which must have as many elements.
  template <class Range>
  void copy_to(Range&& destination) const {
    const std::span elements(destination);
    copy_to(elements.data(), elements.size(), dtype_of<typename decltype(elements)::element_type>());
  }
  void copy_to(void* destination, size_t count, DType dtype) const;
  /// This value on the CPU, in row-major order and in `dtype`. Copies only if it must.
  Tensor readable(DType dtype) const;
  /// The elements of a result of `readable`, for as long as that is kept. Any other layout or device is refused.
  const void* data() const;

  Tensor astype(DType dtype) const;
  Tensor to(Device device) const;
  Tensor reshape(const Shape& shape) const;
  Tensor transpose() const;
  Tensor transpose(const Ints& axes) const;
  /// Swaps two axes.
  Tensor transpose(int64_t first, int64_t second) const;
  Tensor sum(const Axes& axes = {}, bool keepdims = false) const;
  Tensor mean(const Axes& axes = {}, bool keepdims = false) const;
  Tensor max(const Axes& axes = {}, bool keepdims = false) const;
  Tensor min(const Axes& axes = {}, bool keepdims = false) const;
  Tensor argmax(std::optional<int64_t> axis = {}, bool keepdims = false) const;

  /// One position of the first axis. `x[i] = v` gives the handle `x` a new value.
  Tensor operator[](const Dim& index) const&;
  TensorRow operator[](const Dim& index) &;

  // These give this handle, or the cell, a new value of the same shape and dtype.
  Tensor& operator+=(const Operand& other) &;
  Tensor& operator-=(const Operand& other) &;
  Tensor& operator*=(const Operand& other) &;
  Tensor& operator/=(const Operand& other) &;

  bool is_cell() const;
  /// A cell's present value, which later assignments leave alone. Any other tensor is its own value.
  Tensor value() const;
  /// Gives a cell a new value, broadcast to its shape and converted to its dtype and device.
  void assign(const Operand& value) const;
  /// How often a cell has been assigned.
  uint64_t version() const;
  /// True for two handles to one cell, or to one value.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  bool requires_grad() const;
  /// Makes this handle a cell that collects a gradient, or switches an existing cell.
  Tensor& requires_grad_(bool required = true) &;
  Tensor requires_grad_(bool required = true) &&;
  /// What `backward` has added up for this cell, or since `retain_grad`; undefined if nothing.
  Tensor grad() const;
  /// Makes `backward` keep the gradient of this computed tensor too.
  void retain_grad() const;
  /// Calls `hook` whenever this tensor's gradient is complete.
  HookHandle register_hook(GradientHook hook) const;
  void set_grad(const Tensor& grad) const;
  void backward(const Tensor& grad = {}, bool retain_graph = false) const;
  /// The same value with no history.
  Tensor detach() const;

  explicit Tensor(std::shared_ptr<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<detail::TensorImpl>& impl_pointer() const { return impl_; }
  detail::TensorImpl& impl() const {
    if (!impl_) [[unlikely]]
      fail_undefined();
    return *impl_;
  }

  /// Tells a running trace that it depends on what this handle holds.
  void note_use() const noexcept {
    if (detail::traces_that_watch_handles.load(std::memory_order_relaxed) > 0) [[unlikely]]
      report_use();
  }

 private:
  friend class detail::Assumptions;

  [[noreturn]] static void fail_undefined();
  [[gnu::cold]] void report_use() const noexcept;
  [[gnu::cold]] void end_watch() const noexcept;

  std::shared_ptr<detail::TensorImpl> impl_;
  /// Once a trace has used this handle: its address, by which later calls see whether it has a new value.
  mutable std::shared_ptr<const Tensor*>* watch_ = nullptr;
};

using Tensors = std::vector<Tensor>;
using TensorDict = std::map<std::string, Tensor>;

/// What `x[i]` returns: the row, which as the target of `=` or `+=` updates `x`.
class TensorRow : public Tensor {
 public:
  TensorRow(Tensor& owner, Dim index);
  TensorRow(const TensorRow&) = default;
  ~TensorRow() = default;

  // NOLINTBEGIN(misc-unconventional-assign-operator): the temporary is spent, so there is nothing to return
  void operator=(const Operand& value) &&;
  void operator=(const TensorRow& value) &&;
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const Operand& value) &&;
  void operator-=(const Operand& value) &&;
  void operator*=(const Operand& value) &&;
  void operator/=(const Operand& value) &&;
  /// `x[i][j] = v`: the row of a row writes through both.
  TensorRow operator[](const Dim& index) &&;
  Tensor operator[](const Dim& index) const& { return Tensor::operator[](index); }

 private:
  void update(Tensor& (Tensor::*operation)(const Operand&)&, const Operand& value);

  Tensor* owner_;
  Shape indices_;
};

/// A tensor, or a number that takes its dtype from the tensor it meets.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(tensor) { tensor.impl(); }
  Operand(const Scalar& number) : number_(number) {}
  template <Element T>
  Operand(T number) : number_(number) {}
  Operand(const Dim& size) : number_(size.hint()), tensor_(size.is_symbolic() ? size.to_tensor() : Tensor()) {}

  bool is_number() const { return number_.has_value(); }
  DType dtype() const { return number_ ? number_->default_dtype() : tensor_.dtype(); }
  /// True only for a fixed real number of this value.
  bool is(double value) const {
    return number_ && !tensor_.defined() && !is_complex(dtype()) && number_->to<double>() == value;
  }
  /// False for a number outside the range of `dtype`.
  bool fits(DType dtype) const { return !number_ || tensor_.defined() || number_->fits(dtype); }
  /// A tensor as it is; a number as a 0-d tensor of `number_dtype`, or an error that starts with `op`.
  Tensor to_tensor(std::string_view op, DType number_dtype) const;

 private:
  std::optional<Scalar> number_;
  Tensor tensor_;
};

namespace detail {

/// A handle that is known to be a cell's, so even a temporary one can be written through.
class CellHandle : public Tensor {
 public:
  Tensor operator[](const Dim& index) const& { return Tensor::operator[](index); }
  TensorRow operator[](const Dim& index) & { return Tensor::operator[](index); }
  TensorRow operator[](const Dim& index) && { return Tensor::operator[](index); }

  const Tensor& operator+=(const Operand& other) const;
  const Tensor& operator-=(const Operand& other) const;
  const Tensor& operator*=(const Operand& other) const;
  const Tensor& operator/=(const Operand& other) const;

  MemberLink& link() { return link_; }

 protected:
  CellHandle() = default;
  explicit CellHandle(Tensor cell) : Tensor(std::move(cell)) {}
  ~CellHandle();

  // To assign to a module's member is to replace it in the module.
  CellHandle(const CellHandle& other);
  CellHandle(CellHandle&& other) noexcept;
  CellHandle& operator=(const CellHandle& other) &;
  CellHandle& operator=(CellHandle&& other) & noexcept;

 private:
  MemberLink link_;
};

}  // namespace detail

/// A cell that is trained: it requires a gradient unless told otherwise.
class Parameter : public detail::CellHandle {
 public:
  Parameter() = default;
  explicit Parameter(const Tensor& value, bool requires_grad = true);
  Parameter(const Parameter&) = default;
  Parameter(Parameter&&) = default;
  Parameter& operator=(const Parameter&) & = default;
  Parameter& operator=(Parameter&&) & = default;
  ~Parameter() = default;
};

/// A cell for state that has no gradient, such as a running mean or a step count.
class Buffer : public detail::CellHandle {
 public:
  Buffer() = default;
  explicit Buffer(const Tensor& value);
  Buffer(const Buffer&) = default;
  Buffer(Buffer&&) = default;
  Buffer& operator=(const Buffer&) & = default;
  Buffer& operator=(Buffer&&) & = default;
  ~Buffer() = default;
};

std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
std::ostream& operator<<(std::ostream& stream, DType dtype);

}  // namespace brim
