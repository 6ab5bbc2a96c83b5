// Functions that combine the elements along axes.

#include "brim/ops/reduce.h"
#include "brim/ops/softmax.h"
#include "brim/ops/topk.h"
#include "functions.h"

namespace brim::python {

template <>
struct Convert<TopK> {
  static constexpr auto name = const_name("brim._results.TopK");
  static nb::object to(const TopK& top) {
    return nb::module_::import_("brim._results").attr("TopK")(top.values, top.indices);
  }
};

namespace {

using Reduction = Tensor(const Tensor&, const Axes&, bool);

/// `numpy.sum(tensor)` calls the method with `out=None`, so the parameter has to exist.
void refuse_output(nb::handle out) {
  check<TypeError>(out.is_none(), "`out` must be None: a tensor is a value, which no function writes into");
}

/// NumPy's `dtype`: that of the terms and of the result.
template <class Function>
Tensor in_dtype(const Tensor& x, std::optional<DType> dtype, const Function& function) {
  return dtype ? function(x.astype(*dtype)).astype(*dtype) : function(x);
}

void bind_sums(Scopes& scopes) {
  const Documented<Reduction> sums[] = {{"sum", sum, "The sum. Integers and bools add up in int64."},
                                        {"prod", prod, "The product. Integers and bools multiply in int64."},
                                        {"mean", mean, "The mean, which for integers is float32."}};
  for (const auto& [name, function, doc] : sums) {
    const auto reduce = [function = function](const Tensor& x, const Axes& axes, std::optional<DType> dtype,
                                              nb::handle out, bool keepdims) {
      refuse_output(out);
      return in_dtype(x, dtype, [&](const Tensor& terms) { return function(terms, axes, keepdims); });
    };
    scopes.function_and_method(name, reduce, "a"_a, "axis"_a = nb::none(), "dtype"_a = nb::none(), "out"_a = nb::none(),
                               "keepdims"_a = false, doc);
  }

  const Documented<Tensor(const Tensor&, const Axes&, bool, int64_t)> spreads[] = {
      {"var", var, "The variance. It divides by the count less `ddof`."},
      {"std", brim::std, "The standard deviation. It divides by the count less `ddof`."}};
  for (const auto& [name, function, doc] : spreads) {
    const auto reduce = [function = function](const Tensor& x, const Axes& axes, std::optional<DType> dtype,
                                              nb::handle out, int64_t ddof, bool keepdims) {
      refuse_output(out);
      return in_dtype(x, dtype, [&](const Tensor& terms) { return function(terms, axes, keepdims, ddof); });
    };
    scopes.function_and_method(name, reduce, "a"_a, "axis"_a = nb::none(), "dtype"_a = nb::none(), "out"_a = nb::none(),
                               "ddof"_a = 0, "keepdims"_a = false, doc);
  }

  const Documented<Tensor(const Tensor&, std::optional<int64_t>)> running[] = {
      {"cumsum", cumsum, "Running sums, over all elements if there is no axis."},
      {"cumprod", cumprod, "Running products, over all elements if there is no axis."}};
  for (const auto& [name, function, doc] : running) {
    const auto accumulate = [function = function](const Tensor& x, std::optional<int64_t> axis,
                                                  std::optional<DType> dtype) {
      return in_dtype(x, dtype, [&](const Tensor& terms) { return function(terms, axis); });
    };
    scopes.function_and_method(name, accumulate, "a"_a, "axis"_a = nb::none(), "dtype"_a = nb::none(), doc);
  }
  scopes.root.def("diff", diff, "a"_a, "n"_a = 1, "axis"_a = -1, "Differences between neighbours, taken `n` times.");
}

}  // namespace

void bind_reductions(Scopes& scopes) {
  bind_sums(scopes);
  const Documented<Reduction> methods[] = {{"max", max, "The greatest element. NaN wins, and ties share the gradient."},
                                           {"min", min, "The least element. NaN wins, and ties share the gradient."},
                                           {"any", any, "Whether some element is not zero."},
                                           {"all", all, "Whether no element is zero."}};
  for (const auto& [name, function, doc] : methods) {
    const auto reduce = [function = function](const Tensor& x, const Axes& axes, nb::handle out, bool keepdims) {
      refuse_output(out);
      return function(x, axes, keepdims);
    };
    scopes.function_and_method(name, reduce, "a"_a, "axis"_a = nb::none(), "out"_a = nb::none(), "keepdims"_a = false,
                               doc);
  }

  const Documented<Reduction> functions[] = {{"amax", max, "The same as `max`."},
                                             {"amin", min, "The same as `min`."},
                                             {"count_nonzero", count_nonzero, "How many elements are not zero."},
                                             {"logsumexp", logsumexp, "log(sum(exp(a))), without overflow."}};
  for (const auto& [name, function, doc] : functions) {
    scopes.root.def(name, function, "a"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false, doc);
  }

  for (const auto& [name, function] : {std::pair{"argmax", &argmax}, {"argmin", &argmin}}) {
    scopes.function_and_method(name, function, "a"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false,
                               "The first position of the extremum, in the flattened tensor if there is no axis.");
  }
  scopes.function_and_method(
      "topk",
      [](const Tensor& x, const Dim& k, std::optional<int64_t> dim, bool largest, bool /*sorted*/,
         std::optional<int64_t> axis) {
        check<TypeError>(!dim || !axis, "topk: `dim` and `axis` are one argument; give either");
        return topk(x, k, dim.value_or(axis.value_or(-1)), largest);
      },
      "input"_a, "k"_a, "dim"_a = nb::none(), "largest"_a = true, "sorted"_a = true, nb::kw_only(),
      "axis"_a = nb::none(),
      "The `values` and `indices` of the k largest elements along an axis, by default the last. They are always "
      "sorted.");
  scopes.function_and_method("softmax", softmax, "x"_a, "axis"_a = -1, "exp(x), scaled to add up to 1 along the axis.");
  scopes.function_and_method("log_softmax", log_softmax, "x"_a, "axis"_a = -1, "log(softmax(x)), but more accurate.");
}

}  // namespace brim::python
