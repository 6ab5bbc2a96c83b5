#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "brim/framework/tensor.h"

namespace brim {

/// Python's `start:stop:step`. `Slice{}` is the whole axis.
struct Slice {
  std::optional<Dim> start = {};
  std::optional<Dim> stop = {};
  int64_t step = 1;
};

struct NewAxis {};
struct Ellipsis {};
inline constexpr NewAxis newaxis;
inline constexpr Ellipsis ellipsis;

/// One item between the brackets of NumPy's `x[...]`. A tensor holds integers, or is a mask of bools.
struct Index {
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Index(T position) : item(Dim(position)) {}
  template <std::same_as<Dim> T>  // exactly, or a bool would pass for a position
  Index(const T& position) : item(position) {}
  Index(const Slice& slice) : item(slice) {}
  Index(NewAxis tag) : item(tag) {}
  Index(Ellipsis tag) : item(tag) {}
  Index(const Tensor& tensor) : item(tensor) {}

  std::variant<Dim, Slice, NewAxis, Ellipsis, Tensor> item;
};

/// NumPy's `x[indices]`: `index(x, {0, Slice{.step = -1}, newaxis, ellipsis, rows})`.
Tensor index(const Tensor& x, const std::vector<Index>& indices);

/// What `x` is after NumPy's `x[indices] = value`. Where positions repeat, the last wins and takes the gradient.
Tensor index_put(const Tensor& x, const std::vector<Index>& indices, const Operand& value);

/// `x[indices] = value`: gives this handle, or the cell, the result of `index_put`. Where it can,
/// it writes into the buffer of `x` if nothing else holds that.
void index_assign(Tensor& x, const std::vector<Index>& indices, const Operand& value);

/// For each axis, the positions of the elements that are not zero, in row-major order.
Tensors nonzero(const Tensor& x);
/// Their positions in the flattened tensor.
Tensor flatnonzero(const Tensor& x);
/// Their positions as rows.
Tensor argwhere(const Tensor& x);

}  // namespace brim
