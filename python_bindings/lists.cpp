// Tensors from nested lists.

#include "arrays.h"
#include "brim/framework/tensor_impl.h"
#include "brim/ops/shape.h"

namespace brim::python {
namespace {

/// The sizes along the first item of each level.
Ints leading_sizes(nb::handle data) {
  Ints sizes;
  for (nb::object level = nb::borrow(data); is_list(level); level = level[0]) {
    check(sizes.size() < max_rank, "tensor: the lists are nested deeper than the limit of {} axes", max_rank);
    sizes.push_back(static_cast<int64_t>(nb::len(level)));
    if (sizes.back() == 0) break;
  }
  return sizes;
}

/// False if it meets anything but a list or a number.
bool collect(nb::handle data, const Ints& sizes, size_t axis, std::vector<Scalar>& numbers) {
  const bool is_leaf = !is_list(data);
  if (is_leaf && !is_number(data)) return false;
  check(is_leaf ? axis == sizes.size() : axis < sizes.size() && std::cmp_equal(nb::len(data), sizes[axis]),
        "tensor: the lists are ragged on axis {}; their first items have shape {}", axis, sizes);
  if (is_leaf) {
    numbers.push_back(from<Scalar>(data));
    return true;
  }
  for (const nb::handle item : data) {
    if (!collect(item, sizes, axis + 1, numbers)) return false;
  }
  return true;
}

DType common_dtype(const std::vector<Scalar>& numbers) {
  DType dtype = numbers.empty() ? float32 : bool_;
  for (const Scalar& number : numbers) dtype = promote_weak(dtype, number.default_dtype());
  const auto is_huge = [](const Scalar& number) { return std::holds_alternative<uint64_t>(number.value()); };
  return dtype == int64 && std::any_of(numbers.begin(), numbers.end(), is_huge) ? uint64 : dtype;
}

/// For lists that hold tensors, arrays or symbolic sizes.
Tensor stack_items(nb::handle data, std::optional<DType> dtype, int depth) {
  if (!is_list(data)) return make_tensor(data, dtype);
  check(depth < max_rank, "tensor: the lists are nested deeper than the limit of {} axes", max_rank);
  Tensors items;
  for (const nb::handle item : data) items.push_back(stack_items(item, dtype, depth + 1));
  return items.empty() ? tensor_from_lists(data, dtype) : stack(items);
}

}  // namespace

Tensor tensor_from_lists(nb::handle data, std::optional<DType> dtype) {
  const Ints sizes = leading_sizes(data);
  std::vector<Scalar> numbers;
  if (!collect(data, sizes, 0, numbers)) return stack_items(data, dtype, 0);

  const DType chosen = dtype ? *dtype : common_dtype(numbers);
  Tensor result = detail::allocate(detail::dense_array("tensor", chosen, Device(), sizes));
  std::byte* element = detail::array_of(result).data;
  for (const Scalar& number : numbers) {
    check(number.fits(chosen), "tensor: {} is out of range for {}", number, chosen);
    number.store(chosen, std::exchange(element, element + item_size(chosen)));
  }
  return result;
}

}  // namespace brim::python
