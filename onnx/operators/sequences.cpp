// Lists of tensors. A graph fixes each one's length.

#include "brim/onnx/operators/support.h"

namespace brim::detail::onnx {
namespace {

/// `room` is 1 where the position may be the end.
int64_t position_in(const Call& c, size_t i, int64_t room) {
  const auto length = std::ssize(c.value(0).items());
  const int64_t position = c.has(i) ? int64_t{c.size(i)} : length - 1 + room;
  check<IndexError>(position >= -length && position < length + room && length + room > 0,
                    "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

Value insert_item(const Call& c) {
  Tensors items = c.value(0).items();
  items.insert(items.begin() + position_in(c, 2, 1), c[1]);
  return Value::sequence(std::move(items));
}

Value erase_item(const Call& c) {
  Tensors items = c.value(0).items();
  items.erase(items.begin() + position_in(c, 1, 0));
  return Value::sequence(std::move(items));
}

Value split_to_sequence(const Call& c) {
  const int axis = axis_in(c.integer("axis", 0), c[0].ndim());
  const Dim size = c[0].size(axis);
  Shape parts = c.list(1).value_or(Shape{1});
  if (!c.has(1) || c[1].ndim() == 0) {
    check(parts[0] > 0, "the size of a part must be at least 1");
    const int64_t count = (size + parts[0] - 1) / parts[0];
    check(count <= max_unrolled_steps, "a sequence of {} is past the limit of {}", count, max_unrolled_steps);
    parts = Shape(count, parts[0]);
  }
  if (!c.has(1) && !c.flag("keepdims", true)) return Value::sequence(unstack(c[0], axis));
  Tensors items;
  Dim start = 0;
  for (const Dim& part : parts) {
    items.push_back(slice(c[0], axis, start, start + part));
    start += part;
  }
  return Value::sequence(std::move(items));
}

}  // namespace

BRIM_AT_STARTUP {
  imports("SequenceEmpty", "", "dtype", [](const Call& /*c*/) { return Value::sequence({}); });
  imports("SequenceConstruct", "t*", "", [](const Call& c) { return Value::sequence(c.tensors()); });
  imports("SequenceInsert", "ttS", "", insert_item);
  imports("SequenceErase", "tS", "", erase_item);
  imports("SequenceAt", "ts", "", [](const Call& c) { return c.value(0).items()[position_in(c, 1, 0)]; });
  imports("SequenceLength", "t", "", [](const Call& c) { return Value::of_sizes({c.value(0).items().size()}, {}); });
  imports("SplitToSequence", "tS", "axis keepdims", split_to_sequence);
  imports("ConcatFromSequence", "t", "axis new_axis", [](const Call& c) {
    return (c.flag("new_axis") ? stack : concatenate)(c.value(0).items(), c.integer("axis"));
  });
}

}  // namespace brim::detail::onnx
