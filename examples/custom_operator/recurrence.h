#pragma once

#include <brim/extend.h>

namespace example {

using namespace brim;
using namespace brim::extend;

/// y[t] = a[t] * y[t - 1] + x[t] along the last axis, as in a moving average or a state-space model.
struct Recurrence {
  static constexpr std::string_view name = "example.recurrence";
  static constexpr Traits traits{.min_inputs = 2};

  /// From the last element to the first.
  bool reverse = false;

  Attributes attributes() { return {{"reverse", &reverse}}; }

  static Outputs infer(Arrays inputs) {
    const Array& a = inputs[0];
    const Array& x = inputs[1];
    if (a.dtype != x.dtype || (x.dtype != float32 && x.dtype != float64)) {
      throw TypeError("recurrence: both inputs must be float32, or both float64");
    }
    if (x.rank() == 0 || !sizes_agree(a.sizes, x.sizes)) {
      throw ValueError("recurrence: the inputs must have one shape, not " + to_string(a) + " and " + to_string(x));
    }
    return {x};
  }

  void run(Arrays inputs, Arrays outputs) const {
    outputs[0].dtype == float32 ? run_as<float>(inputs, outputs[0]) : run_as<double>(inputs, outputs[0]);
  }

  /// The same recurrence the other way. It is written in operators, so it has a gradient in turn.
  Tensors gradient(const Backward& backward) const {
    const int step = reverse ? -1 : 1;
    const Tensor of_x = call(Recurrence{!reverse}, {delayed(backward.input(0), -step), backward.grad()});
    return {of_x * delayed(backward.output(), step), of_x};
  }

  static Tensor delayed(const Tensor& x, int steps) { return nn::pad(x, {steps, -steps}); }

  template <class T>
  void run_as(Arrays inputs, const Array& output) const {
    if (output.count() == 0) return;
    const int64_t length = output.sizes.back();
    parallel_for(output.count() / length, length, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        T state = 0;
        for (int64_t t = 0; t < length; ++t) {
          const int64_t i = line * length + (reverse ? length - 1 - t : t);
          output.as<T>()[i] = state = inputs[0].as<T>()[i] * state + inputs[1].as<T>()[i];
        }
      }
    });
  }
};

inline Tensor recurrence(const Tensor& a, const Tensor& x, bool reverse = false) {
  return call(Recurrence{reverse}, {a, x});
}

}  // namespace example
