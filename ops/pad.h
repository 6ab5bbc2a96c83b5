#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "brim/framework/tensor.h"

namespace brim {

/// What lies beyond the ends of an axis. The comments show `[1 2 3]` padded by 2.
enum class PadMode : uint8_t {
  constant,     // 0 0 1 2 3 0 0
  edge,         // 1 1 1 2 3 3 3
  reflect,      // 3 2 1 2 3 2 1
  symmetric,    // 2 1 1 2 3 3 2
  wrap,         // 2 3 1 2 3 1 2
  maximum,      // 3 3 1 2 3 3 3
  minimum,      // 1 1 1 2 3 1 1
  mean,         // 2 2 1 2 3 2 2
  median,       // 2 2 1 2 3 2 2
  linear_ramp,  // 0 .5 1 2 3 1.5 0
  empty,        // 0 0 1 2 3 0 0
  replicate = edge,
  circular = wrap,
};

/// Takes NumPy's names and PyTorch's.
PadMode parse_pad_mode(std::string_view name);
/// NumPy's name.
std::string to_string(PadMode mode);

/// An odd reflection also mirrors each value about the value at the edge.
enum class ReflectType : uint8_t { even, odd };

/// A value for each side of each axis: one for all, `{before, after}` for every axis, or such a pair per axis.
template <class T>
class PerSide {
 public:
  struct Pair {
    Pair(T first, T second) : before(std::move(first)), after(std::move(second)) {}
    T before;
    T after;
  };

  PerSide() = default;
  template <std::convertible_to<T> One>
  PerSide(const One& all) : values_{T(all)} {}
  PerSide(std::initializer_list<T> values) : values_(values) {}
  PerSide(std::initializer_list<Pair> pairs) : PerSide(std::vector<Pair>(pairs)) {}
  PerSide(const std::vector<Pair>& pairs) : is_paired_(true) {
    for (const Pair& pair : pairs) values_.insert(values_.end(), {pair.before, pair.after});
  }

  /// As they were given, flattened.
  const std::vector<T>& values() const { return values_; }
  bool is_paired() const { return is_paired_; }

 private:
  std::vector<T> values_;
  bool is_paired_ = false;
};

class PadWidths : public PerSide<Dim> {
 public:
  using PerSide::PerSide;
  /// An integer tensor that broadcasts to (rank, 2). In a graph its values may differ from call to call.
  PadWidths(const Tensor& widths);

  /// One width or a pair for each axis named, and 0 for the others: `PadWidths::by_axis({{0, 1}, {-1, {2, 3}}})`.
  static PadWidths by_axis(const std::vector<std::pair<int64_t, PerSide<Dim>>>& widths);

  /// Before and after, for each of `rank` axes in turn.
  Shape resolve(int rank) const;

 private:
  std::optional<Ints> axes_;
};

/// Edits one line along `axis` of the result. The line starts with `before` zeros and ends with `after` zeros.
using PadFunction = std::function<void(Tensor& line, int64_t before, int64_t after, int axis)>;

/// An option that the mode does not use is an error.
struct PadOptions {
  PadMode mode = PadMode::constant;
  /// For `constant`; 0 by default.
  PerSide<Scalar> constant_values = {};
  /// For `reflect` and `symmetric`; even by default.
  std::optional<ReflectType> reflect_type = {};
  /// Allows negative widths. The whole input is extended first, and the window is then cut from that.
  bool crop = false;
  /// For the four statistics: how many elements at each end they look at. By default the whole axis.
  PerSide<int64_t> stat_length = {};
  /// For `linear_ramp`: the outermost values; 0 by default.
  PerSide<Scalar> end_values = {};
  /// Takes the place of a mode. It runs eagerly only, and has no gradient.
  PadFunction function = {};
};

/// NumPy's `pad`: `pad(x, {{0, 0}, {2, 3}}, {.mode = PadMode::reflect})`. A later axis owns the corners.
Tensor pad(const Tensor& x, const PadWidths& widths, const PadOptions& options = {});

struct PadImageOptions {
  /// Top, left, bottom and right. A negative width crops.
  Dim pad_t = 0;
  Dim pad_l = 0;
  Dim pad_b = 0;
  Dim pad_r = 0;
  /// `constant`, `reflect` or `edge`.
  PadMode mode = PadMode::constant;
  /// For `constant`; the other modes ignore it.
  Scalar value = 0;
  /// NCHW or NHWC.
  std::string order = "NCHW";
};

/// Caffe2's `PadImage`, on a batch of images: `pad_image(x, {.pad_t = 2, .pad_r = -1, .mode = PadMode::edge})`.
Tensor pad_image(const Tensor& x, const PadImageOptions& options = {});

namespace nn {

struct PadOptions {
  /// `constant`, `reflect`, `replicate` or `circular`.
  PadMode mode = PadMode::constant;
  Scalar value = 0;
  /// NCL, NLC, NCHW, NHWC, NCDHW or NDHWC. With it, the pairs start at the last spatial axis.
  std::optional<std::string> data_format = {};
  /// Whether a list with a pair for every axis starts at the first. By default it does if there is a `data_format`.
  std::optional<bool> pad_from_left_axis = {};
};

/// PyTorch's and Paddle's `pad`. The list is left, right, top, bottom, front, back; a negative width crops.
Tensor pad(const Tensor& x, const Shape& pad, const PadOptions& options = {});

/// The same with an integer tensor. A template, so that a braced list never means a tensor.
template <std::derived_from<Tensor> Widths>
Tensor pad(const Tensor& x, const Widths& widths, const PadOptions& options = {}) {
  return nn::pad(x, Shape::from_tensor(widths), options);
}

}  // namespace nn

namespace detail {

/// Refuses, in the name of `op`, a mode that `nn::pad` does not have.
void check_nn_pad_mode(std::string_view op, PadMode mode);

}  // namespace detail
}  // namespace brim
