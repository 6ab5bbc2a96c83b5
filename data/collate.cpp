#include "brim/data/dataset.h"
#include "brim/framework/catalog.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"
#include "brim/ops/named_after.h"
#include "brim/ops/shape.h"

namespace brim::data {
namespace {

template <class Join>
Tensors by_position(const std::vector<Tensors>& samples, const Join& join) {
  check(!samples.empty(), "collate: there are no samples");
  std::vector<Tensors> columns(samples[0].size());
  for (const Tensors& sample : samples) {
    check(sample.size() == columns.size(), "collate: samples have {} and {} tensors", columns.size(), sample.size());
    for (size_t i = 0; i < sample.size(); ++i) columns[i].push_back(sample[i]);
  }
  Tensors batch;
  for (const Tensors& column : columns) batch.push_back(join(column));
  return batch;
}

/// Each with its first `axes` padded to the longest.
Tensors to_one_size(std::string_view op, Tensors parts, int axes, PaddingSide side, const PadOptions& options) {
  check(!parts.empty(), "{}: there are no tensors", op);
  Shape longest = parts[0].shape();
  for (const Tensor& part : parts) {
    check(part.ndim() == parts[0].ndim() && part.ndim() >= axes, "{}: the tensors have {} and {} axes", op,
          parts[0].ndim(), part.ndim());
    for (int axis = 0; axis < axes; ++axis) longest[axis] = maximum(longest[axis], part.size(axis));
  }
  for (Tensor& part : parts) {
    std::vector<std::pair<int64_t, PerSide<Dim>>> widths;
    for (int axis = 0; axis < axes; ++axis) {
      const Dim missing = longest[axis] - part.size(axis);
      widths.emplace_back(axis,
                          side == PaddingSide::right ? PerSide<Dim>{Dim(0), missing} : PerSide<Dim>{missing, Dim(0)});
    }
    if (axes > 0) part = detail::named_after(op, [&] { return pad(part, PadWidths::by_axis(widths), options); });
  }
  return parts;
}

}  // namespace

Tensors default_collate(const std::vector<Tensors>& samples) {
  return by_position(samples, [](const Tensors& parts) {
    for (const Tensor& part : parts) {
      check(part.sizes() == parts[0].sizes(),
            "collate: samples have shapes {} and {}; resize them, or make PadCollate the collate_fn", parts[0].sizes(),
            part.sizes());
    }
    return stack(parts);
  });
}

Tensor PadCollate::stack(const Tensors& parts) const {
  const PadOptions options =
      mode == PadMode::constant ? PadOptions{.constant_values = value} : PadOptions{.mode = mode};
  return brim::stack(
      to_one_size("PadCollate", parts, parts.empty() ? 0 : parts[0].ndim(), PaddingSide::right, options));
}

Tensors PadCollate::operator()(const std::vector<Tensors>& samples) const {
  return by_position(samples, [&](const Tensors& parts) { return stack(parts); });
}

Tensor pad_sequence(const Tensors& sequences, const PadSequenceOptions& options) {
  const Tensors padded =
      to_one_size("pad_sequence", sequences, 1, options.padding_side, {.constant_values = options.padding_value});
  return detail::named_after("pad_sequence", [&] { return stack(padded, options.batch_first ? 0 : 1); });
}

BRIM_AT_STARTUP {
  detail::publish_spellings("padding_side", {{"right", PaddingSide::right}, {"left", PaddingSide::left}});
  detail::publish(detail::Section::functional, "pad_sequence", "sequences", pad_sequence,
                  "Sequences that differ in their first axis alone, as (longest, batch, ...).");
}

}  // namespace brim::data
