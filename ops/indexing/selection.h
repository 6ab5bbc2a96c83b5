#pragma once

#include "brim/ops/index.h"

namespace brim::detail {

/// An index expression, sorted into the steps that carry it out: slices that keep every axis, then one lookup along
/// the axes that tensors index, then a reshape.
class Selection {
 public:
  Selection(const Tensor& x, const std::vector<Index>& indices);

  /// `x` cut down by the integers and slices. It keeps its rank and shares its memory.
  Tensor narrow(const Tensor& x) const;
  /// `x` with what `narrow` gives replaced by `part`.
  Tensor widen(const Tensor& x, const Tensor& part) const;

  bool has_tensors() const { return !lookups_.empty(); }
  /// Undefined unless the only tensor is a mask.
  Tensor only_mask() const;
  /// Brings the axes that tensors index together, from `first_axis` on.
  Ints order() const;
  int first_axis() const { return first_axis_; }
  int indexed_count() const;
  /// Where the tensors point, in the indexed axes of `narrowed` taken as one. It may be left to the caller
  /// to check the positions and count them from the end.
  Tensor positions(const Tensor& narrowed) const;

  /// The shape of the result, if the tensors broadcast to `looked_up`.
  Shape result_shape(const Tensor& narrowed, const Shape& looked_up) const;
  /// How many axes of the result follow those of the tensors.
  int trailing_count() const { return static_cast<int>(kept_.size()) - result_axis_; }

 private:
  struct Cut {
    int axis;
    Slice slice;
    bool is_position = false;  // `slice.start` is an integer index
  };
  struct Lookup {
    Tensor tensor;
    int axis;
    int axis_count;
  };
  static constexpr int64_t new_axis = -1;

  static Tensor apply(const Cut& cut, const Tensor& x);
  void add_tensor(const Tensor& x, const Tensor& tensor, int axis);

  SmallVector<Cut, 4> cuts_;
  std::vector<Lookup> lookups_;
  Ints kept_;            // the axes of `x` that reach the result, and `new_axis`
  int result_axis_ = 0;  // where in `kept_` the axes of the tensors go
  int first_axis_ = 0;
  int rank_;
};

}  // namespace brim::detail
