// Einstein summation, as diagonals, sums and matrix products.

#include <map>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/linalg.h"
#include "brim/ops/matmul.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"
#include "brim/ops/shape/sizes.h"

namespace brim {
namespace {

using namespace detail;

/// One character for each axis. Those of an ellipsis are numbered from its end, and come before every letter.
using Labels = std::string;

struct Factor {
  Tensor tensor;
  Labels labels;
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Those of `labels` that are in `others`, or those that are not.
Labels filtered(Labels labels, const Labels& others, bool shared) {
  std::erase_if(labels, [&](char label) { return has(others, label) != shared; });
  return labels;
}

/// The labels of one term of the subscripts, whose ellipsis, if it has one, stands for `hidden` axes.
Labels parse_term(const std::string& term, int hidden) {
  Labels labels = term;
  const size_t dots = labels.find("...");
  if (dots != Labels::npos) labels.erase(dots, 3);
  check(std::all_of(labels.begin(), labels.end(), is_letter), "einsum: '{}' must be letters, with at most one '...'",
        term);
  for (int i = 1; dots != Labels::npos && i <= hidden; ++i) labels.insert(dots, 1, static_cast<char>(i));
  return labels;
}

std::vector<Factor> parse_inputs(const std::string& inputs, const Tensors& operands) {
  const size_t count = std::count(inputs.begin(), inputs.end(), ',') + 1;
  check(count == operands.size(), "einsum: '{}' names {} operands and {} were given", inputs, count, operands.size());
  std::vector<Factor> factors;
  size_t start = 0;
  for (const Tensor& operand : operands) {
    const std::string term = inputs.substr(start, inputs.find(',', start) - start);
    start += term.size() + 1;
    const auto named = static_cast<int>(std::count_if(term.begin(), term.end(), is_letter));
    factors.push_back({operand, parse_term(term, operand.ndim() - named)});
    check(std::ssize(factors.back().labels) == operand.ndim(), "einsum: '{}' does not name each axis of shape {}", term,
          array_of(operand).sizes);
  }
  return factors;
}

/// With no term given: the ellipsis, then the letters that appear once, in order.
Labels parse_output(std::optional<std::string> term, const std::vector<Factor>& factors) {
  Labels all;
  for (const Factor& factor : factors) all += factor.labels;
  std::sort(all.begin(), all.end());
  int hidden = 0;
  Labels single;
  for (const char label : all) {
    if (!is_letter(label)) hidden = label;
    if (is_letter(label) && all.find(label) == all.rfind(label)) single += label;
  }
  if (!term) term = "..." + single;
  Labels output = parse_term(*term, hidden);
  check(hidden == 0 || has(output, 1), "einsum: the output '{}' needs a '...' for the axes that have no letter", *term);
  for (const char label : output) {
    check(has(all, label), "einsum: the output's label '{}' is on no operand", label);
    check(output.find(label) == output.rfind(label), "einsum: the output '{}' repeats the label '{}'", *term, label);
  }
  return output;
}

std::string describe(char label) { return is_letter(label) ? std::string(1, label) : "..."; }

void check_sizes(const std::vector<Factor>& factors) {
  std::map<char, int64_t> sizes;
  for (const auto& [tensor, labels] : factors) {
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const int64_t size = array_of(tensor).sizes[axis];
      if (size == 1 || size == any_size) continue;
      const int64_t earlier = sizes.try_emplace(labels[axis], size).first->second;
      check(earlier == size, "einsum: '{}' has the sizes {} and {}, which do not broadcast", describe(labels[axis]),
            earlier, size);
    }
  }
}

Ints axes_of(const Factor& factor, const Labels& labels) {
  Ints axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(factor.labels.find(label)));
  return axes;
}

Shape sizes_of(const Factor& factor, const Labels& labels) {
  Shape shape;
  for (const char label : labels) {
    shape.push_back(has(factor.labels, label) ? factor.tensor.size(axes_of(factor, {label})[0]) : Dim(1));
  }
  return shape;
}

/// With its axes in the order of `labels`, and one of size 1 for each that it lacks.
Tensor aligned(const Factor& factor, const Labels& labels) {
  return reshape(transpose(factor.tensor, axes_of(factor, filtered(labels, factor.labels, true))),
                 sizes_of(factor, labels));
}

void take_diagonals(Factor& factor) {
  auto& [tensor, labels] = factor;
  for (const char label : Labels(labels)) {
    const auto first = static_cast<int64_t>(labels.find(label));
    const auto last = static_cast<int64_t>(labels.rfind(label));
    if (first == last) continue;
    check(is_same_size(tensor.size(first), tensor.size(last)), "einsum: '{}' names axes of different sizes in shape {}",
          label, array_of(tensor).sizes);
    tensor = diagonal(tensor, 0, first, last);
    labels.erase(last, 1).erase(first, 1).push_back(label);
  }
}

Factor summed_to(const Factor& factor, const Labels& needed) {
  const Labels dropped = filtered(factor.labels, needed, false);
  if (dropped.empty()) return factor;
  return {sum(factor.tensor, axes_of(factor, dropped)).astype(factor.tensor.dtype()),
          filtered(factor.labels, needed, true)};
}

/// The product of two factors, summed over the labels that they share and that are not `needed`.
Factor multiplied(const Factor& a, const Factor& b, const Labels& needed) {
  const Labels shared = filtered(a.labels, b.labels, true);
  const Labels batch = filtered(shared, needed, true);
  const Labels inner = filtered(shared, needed, false);
  const Labels rows = filtered(a.labels, shared, false);
  const Labels columns = filtered(b.labels, shared, false);
  const Labels labels = batch + rows + columns;
  if (inner.empty()) return {aligned(a, labels) * aligned(b, labels), labels};
  const DType dtype = a.tensor.dtype();
  if (labels == batch) {  // a batch of 1 x 1 results would waste a matrix kernel
    const Tensor products = a.tensor.astype(compute_dtype(dtype)) * aligned(b, a.labels).astype(compute_dtype(dtype));
    return {summed_to({products, a.labels}, needed).tensor.astype(dtype), labels};
  }

  // What the inner sizes broadcast to, found without comparing them, which would tie a trace to them.
  Shape inner_sizes = sizes_of(a, inner);
  for (size_t i = 0; i < inner.size(); ++i) {
    const Dim other = sizes_of(b, {inner[i]})[0];
    inner_sizes[i] = maximum(inner_sizes[i], other) * minimum(minimum(inner_sizes[i], other), 1);
  }
  const auto as_matrices = [&](const Factor& factor, const Labels& free) {
    Shape shape = sizes_of(factor, batch + free);
    shape.append(inner_sizes.begin(), inner_sizes.end());
    const auto first_free = static_cast<int>(batch.size());
    const auto first_inner = static_cast<int>(batch.size() + free.size());
    Shape matrices = sizes_of(factor, batch);
    matrices.push_back(count_along(shape, axis_range(first_free, first_inner)));
    matrices.push_back(count_along(shape, axis_range(first_inner, static_cast<int>(shape.size()))));
    return reshape(broadcast_to(aligned(factor, batch + free + inner), shape), matrices);
  };
  const Tensor product = matmul(as_matrices(a, rows), swapaxes(as_matrices(b, columns), -1, -2));
  Shape shape = product.shape();
  shape.resize(batch.size());
  for (const Shape& sizes : {sizes_of(a, rows), sizes_of(b, columns)}) shape.append(sizes.begin(), sizes.end());
  return {reshape(product, shape), labels};
}

}  // namespace

// The order ignores the sizes, so that a graph rounds as eager code does whatever sizes it was traced with.
Tensor einsum(std::string_view subscripts, const Tensors& operands) {
  std::string equation(subscripts);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::vector<Factor> factors = parse_inputs(equation.substr(0, arrow), operands);
  const Labels output =
      parse_output(arrow == Labels::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), factors);
  check_sizes(factors);

  DType dtype = bool_;
  for (const Tensor& operand : operands) dtype = promote_types(dtype, operand.dtype());
  for (Factor& factor : factors) {
    take_diagonals(factor);
    factor.tensor = factor.tensor.astype(dtype);
  }
  Factor product = factors[0];
  factors.erase(factors.begin());
  while (!factors.empty()) {
    auto next = std::find_if(factors.begin(), factors.end(), [&](const Factor& factor) {
      return factor.labels.find_first_of(product.labels) != Labels::npos;
    });
    if (next == factors.end()) next = factors.begin();
    const Factor factor = *next;
    factors.erase(next);
    Labels needed = output;
    for (const Factor& waiting : factors) needed += waiting.labels;
    product =
        multiplied(summed_to(product, needed + factor.labels), summed_to(factor, needed + product.labels), needed);
  }
  return aligned(summed_to(product, output), output);
}

}  // namespace brim
