// Operators that rearrange, cut, join and extend tensors.

#include "brim/onnx/operators/support.h"
#include "brim/ops/linalg.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail::onnx {
namespace {

/// `size`, or the replacement if it equals `special`, with no guard.
Dim unless(const Dim& size, int64_t special, const Dim& replacement) {
  if (!size.is_symbolic()) return size == special ? replacement : size;
  return Dim(where(size.to_tensor() == special, replacement.to_tensor(), size.to_tensor()));
}

Shape required_list(const Call& c, size_t i, std::string_view name) {
  const std::optional<Shape> given = c.list(i, name);
  check(given.has_value(), "its {} are missing", name);
  return *given;
}

Ints pinned(const Shape& sizes) { return {sizes.begin(), sizes.end()}; }

Tensor reshape_to(const Call& c) {
  Shape shape = required_list(c, 1, "shape");
  for (int i = 0; i < std::min<int64_t>(std::ssize(shape), c[0].ndim()) && !c.flag("allowzero"); ++i)
    shape[i] = unless(shape[i], 0, c[0].size(i));
  return reshape(c[0], shape);
}

Tensor to_matrix(const Call& c) {
  const int64_t axis = c.integer("axis", 1);
  const int cut = axis == c[0].ndim() ? c[0].ndim() : axis_in(axis, c[0].ndim());
  return reshape(c[0], {product(c[0].shape(), 0, cut), product(c[0].shape(), cut)});
}

Tensor squeeze_axes(const Call& c) {
  const Ints axes = c.axes(1, c[0].ndim()).value_or(Ints());
  return axes.empty() ? squeeze(c[0]) : squeeze(c[0], Axes(axes));
}

/// Unlike `broadcast_to`, a size of 1 in the shape gives way to the input's.
Tensor expand(const Call& c) {
  Shape shape = *c.list(1);
  while (std::ssize(shape) < c[0].ndim()) shape.insert_at(0, 1);
  for (int i = 1; i <= c[0].ndim(); ++i) shape.end()[-i] = unless(shape.end()[-i], 1, c[0].size(-i));
  return broadcast_to(c[0], shape);
}

Tensors split_up(const Call& c) {
  const int axis = axis_in(c.integer("axis", 0), c[0].ndim());
  const Dim size = c[0].size(axis);
  const auto count = std::ssize(c.node.outputs);
  check(c.integer("num_outputs", count) == count, "num_outputs is not the count of its outputs");
  Shape parts = c.list(1, "split").value_or(Shape());
  Dim total = 0;
  for (const Dim& part : parts) total += part;
  check(parts.empty() || is_same_size(total, size), "the parts {} do not add up to the size {}", parts, size.hint());
  if (parts.empty()) parts.resize(count, (size + count - 1) / count);
  Tensors pieces;
  Dim start = 0;
  for (const Dim& part : parts) {
    pieces.push_back(slice(c[0], axis, start, start + part));
    start += part;
  }
  return pieces;
}

Tensor cut(const Call& c) {
  Tensor x = c[0];
  const Shape starts = required_list(c, 1, "starts");
  const Shape ends = required_list(c, 2, "ends");
  check(std::ssize(starts) <= x.ndim(), "it has {} starts for {} axes", starts.size(), x.ndim());
  const Ints axes = c.axes(3, x.ndim()).value_or(axis_range(0, static_cast<int>(starts.size())));
  const Ints steps = c.has(4) ? pinned(*c.list(4)) : Ints(starts.size(), 1);
  check(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
        "its lists differ in length");
  // Going backwards from before the first element, ONNX takes that element, and Python takes none.
  for (size_t i = 0; i < axes.size(); ++i)
    x = slice(x, axes[i], steps[i] < 0 ? maximum(starts[i], -x.size(axes[i])) : starts[i], ends[i], steps[i]);
  return x;
}

Tensor tile_one_axis(const Call& c) {
  Shape counts(c[0].ndim(), 1);
  counts[axis_in(c.size(2), c[0].ndim())] = c.size(1);
  return tile(c[0], counts);
}

Tensor pad_with(const Call& c, Tensor x, const Scalar& value) {
  const Shape pads = required_list(c, 1, c.node.opset < 2 ? "paddings" : "pads");
  const Ints axes = c.axes(3, x.ndim()).value_or(axis_range(0, x.ndim()));
  check(pads.size() == 2 * axes.size(), "{} axes need {} widths, and there are {}", axes.size(), 2 * axes.size(),
        pads.size());
  const PadMode mode = parse_pad_mode(c.choice("mode", "constant reflect edge wrap"));
  std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[i + axes.size()];
    const bool may_crop = before.is_symbolic() || after.is_symbolic() || before < 0 || after < 0;
    // ONNX crops first, and copies from what is left.
    if (mode != PadMode::constant && may_crop)
      x = slice(x, axes[i], maximum(-before, 0), maximum(x.size(axes[i]) + minimum(after, 0), 0));
    widths.push_back({axes[i], mode == PadMode::constant ? PerSide<Dim>{before, after}
                                                         : PerSide<Dim>{maximum(before, 0), maximum(after, 0)}});
  }
  return pad(x, PadWidths::by_axis(widths),
             mode == PadMode::constant ? PadOptions{.constant_values = value, .crop = true} : PadOptions{mode});
}

Tensor pad_axes(const Call& c) {
  if (!c.has(2) || c[2].numel() == 0) return pad_with(c, c[0], c.has("value") ? Scalar(c.number("value")) : Scalar(0));
  if (c.value(2).is_readable()) return pad_with(c, c[0], c.value(2).numbers()[0]);
  return where(pad_with(c, ones(c[0].shape(), bool_, c.device()), false), pad_with(c, c[0], 0), reshape(c[2], {}));
}

Tensor crop_or_pad(const Call& c) {
  const Shape wanted = *c.list(1);
  const Ints axes = c.axes(2, c[0].ndim()).value_or(axis_range(0, c[0].ndim()));
  check(wanted.size() == axes.size(), "it needs a size for each of {} axes", axes.size());
  std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = wanted[i] - c[0].size(axes[i]);
    const Dim before = maximum(growth, 0) / 2 - maximum(-growth, 0) / 2;
    widths.push_back({axes[i], {before, growth - before}});
  }
  return pad(c[0], PadWidths::by_axis(widths), {.crop = true});
}

Tensor depth_to_space(const Call& c) {
  require_rank(c[0], 4, 4);
  const Dim block = c.integer("blocksize");
  const Shape sizes = c[0].shape();
  const Dim depth = sizes[1] / (block * block);
  const Tensor blocks = c.choice("mode", "DCR CRD") == "DCR"
                            ? transpose(unflatten(c[0], 1, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                            : transpose(unflatten(c[0], 1, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {sizes[0], depth, sizes[2] * block, sizes[3] * block});
}

Tensor space_to_depth(const Call& c) {
  require_rank(c[0], 4, 4);
  const Dim block = c.integer("blocksize");
  const Shape sizes = c[0].shape();
  const Tensor blocks = reshape(c[0], {sizes[0], sizes[1], sizes[2] / block, block, sizes[3] / block, block});
  return flatten(
      transpose(blocks, c.choice("mode", "DCR CRD") == "DCR" ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}), 1, 3);
}

}  // namespace

BRIM_AT_STARTUP {
  imports("Reshape", "tS", "allowzero shape", reshape_to);
  imports("Flatten", "t", "axis", to_matrix);
  imports("Squeeze", "tS", "axes", squeeze_axes);
  imports("Unsqueeze", "tS", "axes",
          [](const Call& c) { return expand_dims(c[0], pinned(required_list(c, 1, "axes"))); });
  imports("Transpose", "t", "perm",
          [](const Call& c) { return c.has("perm") ? transpose(c[0], c.integers("perm")) : transpose(c[0]); });
  imports("Expand", "ts", "", expand);
  imports("Concat", "t*", "axis", [](const Call& c) { return concatenate(c.tensors(), c.integer("axis", 1)); });
  imports("Split", "tS", "axis split num_outputs", split_up);
  imports("Slice", "tSSSS", "starts ends axes", cut);
  imports("Tile", "tss", "", tile_one_axis);
  imports("Tile", "ts", "", [](const Call& c) { return tile(c[0], *c.list(1)); }, 6);
  imports("Trilu", "tS", "upper",
          [](const Call& c) { return (c.flag("upper", true) ? triu : tril)(c[0], c.has(1) ? c.size(1) : Dim(0)); });
  imports("Pad", "tSSS", "mode paddings pads value", pad_axes);
  imports("CenterCropPad", "ts", "axes", crop_or_pad);
  imports("DepthToSpace", "t", "blocksize mode", depth_to_space);
  imports("SpaceToDepth", "t", "blocksize mode", space_to_depth);
}

}  // namespace brim::detail::onnx
