#pragma once

#include <memory>
#include <span>

#include "brim/framework/array.h"
#include "brim/framework/runtime/allocator.h"
#include "brim/framework/tensor.h"

namespace brim::detail {

class Cell;
class Op;
class Tracer;

/// A tensor's place on the tape. `autograd/` implements it.
class History {
 public:
  virtual ~History() = default;
  /// Puts a finished call, of which this is the history of one input, on the tape.
  virtual void record(const Op& op, std::span<const Tensor> inputs, Tensors& outputs) = 0;
};

/// One of three things: a value in memory (`storage`), a value of a graph (`tracer`), or a cell.
struct TensorImpl {
  Array array;  // of a cell: its dtype, device and sizes only
  std::shared_ptr<Storage> storage;
  std::shared_ptr<Tracer> tracer;
  std::shared_ptr<Cell> cell;
  std::shared_ptr<History> history;
  int graph_value = -1;
  int history_output = 0;  // which output of `history` this is
};

inline const Array& array_of(const Tensor& tensor) { return tensor.impl().array; }
/// Refuses a cell, and a traced value.
const Array& array_with_data(const Tensor& tensor);
/// With each cell replaced by its present value.
inline Tensors values_of(const Tensors& tensors) {
  Tensors values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.value());
  return values;
}

inline bool is_symbolic(const Tensor& tensor) { return tensor.impl().tracer != nullptr; }
Arrays::List arrays_of(std::span<const Tensor> tensors);

/// An uninitialised tensor with the dense layout given.
Tensor allocate(Array layout);
/// A tensor over memory that `storage` keeps alive.
Tensor share(Array array, std::shared_ptr<Storage> storage);
/// A 0-d CPU tensor, converted as `astype` does. It runs no operator, so a trace sees a constant.
Tensor scalar_tensor(const Scalar& value, DType dtype);
/// The same value at another place on the tape, or at none.
Tensor with_history(Tensor value, std::shared_ptr<History> history = nullptr, int output = 0);

}  // namespace brim::detail
