#include "brim/backends/cpu/kernels/max_pool.h"

#include <span>
#include <vector>

#include "brim/backends/cpu/util/fixed_vectors.h"
#include "brim/backends/cpu/util/scratch.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/kernels/max_pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef BRIM_POOL_ROW_DEFINED
#define BRIM_POOL_ROW_DEFINED
namespace brim::detail::cpu {

/// Find the maxima; add values at their positions; read values from there.
enum class PoolAction : uint8_t { forward, scatter, gather };

/// A whole vector. With fewer, bfloat16 and uint8 are first copied to float32.
constexpr int min_narrow_channels = 16;

/// One row of the output, in channels-last memory.
struct PoolRow {
  /// The columns of the input that one window reads: first, first + dilation, ... up to last.
  struct Columns {
    int64_t first, last;
  };

  DType dtype;  // float32 or float64; to find the maxima, also bfloat16 or uint8
  int64_t channels;
  int64_t dilation;
  std::span<const Columns> windows;
  std::span<const int64_t> row_starts;  // the position of each input row that the windows read
  std::byte* image;
  std::byte* values;
  int32_t* positions;
  PoolAction action;
  /// Each element of the image is in one window, so that spreading need not add.
  bool is_partition;
};

}  // namespace brim::detail::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A `Stored` of uint16_t holds bfloat16. The maxima are elements of the image, so both ways are exact.
template <class Tag, class Stored>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const Stored* from) {
  const auto stored = hn::LoadU(hn::Rebind<Stored, Tag>(), from);
  if constexpr (std::is_floating_point_v<Stored>) {
    return stored;
  } else {
    const auto wide = hn::PromoteTo(hn::RebindToSigned<Tag>(), stored);
    return sizeof(Stored) == 1 ? hn::ConvertTo(tag, wide) : hn::BitCast(tag, hn::ShiftLeft<16>(wide));
  }
}

template <class Tag, class Stored>
HWY_INLINE void store_as(Tag /*tag*/, hn::Vec<Tag> x, Stored* to) {
  const hn::Rebind<Stored, Tag> narrow;
  if constexpr (std::is_floating_point_v<Stored>) {
    hn::StoreU(x, narrow, to);
  } else {
    const hn::RebindToSigned<Tag> wide;
    const auto upper = hn::BitCast(wide, hn::ShiftRight<16>(hn::BitCast(hn::RebindToUnsigned<Tag>(), x)));
    hn::StoreU(hn::DemoteTo(narrow, sizeof(Stored) == 1 ? hn::NearestInt(x) : upper), narrow, to);
  }
}

/// Takes so many vectors of channels at a time, and there are at least as many.
template <class Stored, int Vectors = 1, class Tag>
void pool_row_with(Tag tag, const PoolRow row) {
  using T = hn::TFromD<Tag>;
  const hn::RebindToSigned<Tag> position_tag;
  constexpr int64_t lanes = hn::MaxLanes(tag);
  int64_t pixel = 0;
  for (const PoolRow::Columns columns : row.windows) {
    for (int64_t block = 0; block < row.channels; block += Vectors * lanes) {
      // The last block overlaps the one before it, so no channels are left over.
      const int64_t channel = std::min(block, row.channels - Vectors * lanes);
      const Stored* image = reinterpret_cast<const Stored*>(row.image) + channel;
      hn::Vec<Tag> best[Vectors];
      hn::Vec<decltype(position_tag)> best_position[Vectors];
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) {
        best[i] = hn::Set(tag, -std::numeric_limits<T>::infinity());
        best_position[i] = hn::Set(position_tag, static_cast<int32_t>(row.row_starts[0] + columns.first));
      }
      for (const int64_t start : row.row_starts) {
        for (int64_t position = start + columns.first; position <= start + columns.last; position += row.dilation) {
          const auto here = hn::Set(position_tag, static_cast<int32_t>(position));
#pragma GCC unroll 4
          for (int i = 0; i < Vectors; ++i) {
            const auto value = load_as(tag, image + position * row.channels + i * lanes);
            auto wins = hn::Gt(value, best[i]);
            if constexpr (sizeof(Stored) > 1) wins = hn::Or(wins, hn::IsNaN(value));
            best[i] = hn::IfThenElse(wins, value, best[i]);
            best_position[i] = hn::IfThenElse(hn::RebindMask(position_tag, wins), here, best_position[i]);
          }
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i) {
        const int64_t at = pixel + channel + i * lanes;
        store_as(tag, best[i], reinterpret_cast<Stored*>(row.values) + at);
        if constexpr (std::is_same_v<T, float>) {
          hn::StoreU(best_position[i], position_tag, row.positions + at);
        } else {
          row.positions[at] = static_cast<int32_t>(hn::GetLane(best_position[i]));
        }
      }
    }
    pixel += row.channels;
  }
}

/// Spreads or picks as many whole vectors of channels as there are from `first` on, and returns where it stopped.
template <bool Spreads, class Tag>
int64_t follow_row_with(Tag tag, const PoolRow row, int64_t first) {
  using T = hn::TFromD<Tag>;
  const hn::RebindToSigned<Tag> position_tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const int64_t end = first + (row.channels - first) / lanes * lanes;
  int64_t pixel = 0;
  for (const PoolRow::Columns columns : row.windows) {
    for (int64_t channel = first; channel < end; channel += lanes) {
      T* pooled = reinterpret_cast<T*>(row.values) + pixel + channel;
      auto value = Spreads ? hn::LoadU(tag, pooled) : hn::Zero(tag);
      auto winner = hn::Set(position_tag, row.positions[pixel + channel]);
      if constexpr (std::is_same_v<T, float>) winner = hn::LoadU(position_tag, row.positions + pixel + channel);
      for (const int64_t start : row.row_starts) {
        for (int64_t position = start + columns.first; position <= start + columns.last; position += row.dilation) {
          T* element = reinterpret_cast<T*>(row.image) + position * row.channels + channel;
          const auto wins = hn::RebindMask(tag, hn::Eq(winner, hn::Set(position_tag, static_cast<int32_t>(position))));
          if constexpr (Spreads) {
            const auto sum = row.is_partition ? hn::Zero(tag) : hn::LoadU(tag, element);
            hn::StoreU(hn::Add(sum, hn::IfThenElseZero(wins, value)), tag, element);
          } else {
            value = hn::IfThenElse(wins, hn::LoadU(tag, element), value);
          }
        }
      }
      if constexpr (!Spreads) hn::StoreU(value, tag, pooled);
    }
    pixel += row.channels;
  }
  return end;
}

template <bool Spreads>
void follow_row(const PoolRow& row) {
  if (row.dtype == float64) {
    follow_row_with<Spreads>(hn::CappedTag<double, 1>(), row, 0);
  } else {
    const int64_t done = follow_row_with<Spreads>(hn::ScalableTag<float>(), row, 0);
    if (done < row.channels) follow_row_with<Spreads>(hn::CappedTag<float, 1>(), row, done);
  }
}

template <class Stored>
void pool_floats(const PoolRow& row) {
  constexpr hn::ScalableTag<float> full;
  constexpr int64_t lanes = hn::MaxLanes(full);
  if (row.channels >= 4 * lanes) return pool_row_with<Stored, 4>(full, row);
  if (sizeof(Stored) < sizeof(float) || row.channels >= lanes) return pool_row_with<Stored>(full, row);
  row.channels >= 4 ? pool_row_with<float>(hn::CappedTag<float, 4>(), row)
                    : pool_row_with<float>(hn::CappedTag<float, 1>(), row);
}

void pool_row(const PoolRow& row) {
  if (row.action != PoolAction::forward) {
    row.action == PoolAction::scatter ? follow_row<true>(row) : follow_row<false>(row);
  } else if (row.dtype == float64) {
    pool_row_with<double>(hn::CappedTag<double, 1>(), row);
  } else {
    (row.dtype == float32 ? pool_floats<float>
     : row.dtype == uint8 ? pool_floats<uint8_t>
                          : pool_floats<uint16_t>)(row);
  }
}

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {
namespace {

HWY_EXPORT(pool_row);

void pool_volume(const Array& input, const Window& window, const Array& values, int32_t* positions, PoolAction action) {
  const WindowAxis& depth = window[0];
  const WindowAxis& height = window[1];
  const WindowAxis& width = window[2];
  const Ints& sizes = input.sizes;
  thread_local Scratch scratch;
  const std::span windows(scratch.take<PoolRow::Columns>(values.sizes[4]), values.sizes[4]);
  for (int64_t x = 0; x < values.sizes[4]; ++x) {
    windows[x] = {width.position(x, width.first_tap(x)), width.position(x, width.end_tap(x, sizes[4]) - 1)};
  }

  const int64_t rows = values.sizes[2] * values.sizes[3];
  const int64_t row_elements = values.sizes[4] * sizes[1];
  const int64_t item = item_size(input.dtype);
  bool is_partition = true;
  for (int i = 0; i < 3; ++i) {
    const auto& [kernel, stride, dilation, before, after] = window[i];
    is_partition =
        is_partition && kernel == stride && dilation == 1 && values.sizes[2 + i] * stride - before >= sizes[2 + i];
  }
  // Where windows may overlap, a sample's gradient is one thread's work.
  const bool adds = action == PoolAction::scatter && !is_partition;
  const int64_t task_rows = adds ? rows : 1;
  const int64_t task_elements = (input.strides[0] / rows + row_elements) * task_rows;
  parallel_for(sizes[0] * rows / task_rows, task_elements, [&](int64_t begin, int64_t end) {
    thread_local std::vector<int64_t> starts;
    for (int64_t row = begin * task_rows; row < end * task_rows; ++row) {
      std::byte* image = input.data + row / rows * input.strides[0] * item;
      if (adds && row % rows == 0) std::fill_n(image, input.bytes() / sizes[0], std::byte());
      const int64_t z = row % rows / values.sizes[3];
      const int64_t y = row % values.sizes[3];
      starts.clear();
      for (int64_t i = depth.first_tap(z), i_end = depth.end_tap(z, sizes[2]); i < i_end; ++i) {
        for (int64_t j = height.first_tap(y), j_end = height.end_tap(y, sizes[3]); j < j_end; ++j) {
          starts.push_back((depth.position(z, i) * sizes[3] + height.position(y, j)) * sizes[4]);
        }
      }
      const PoolRow task{.dtype = input.dtype,
                         .channels = sizes[1],
                         .dilation = std::min(width.dilation, sizes[4]),  // a longer step could overflow
                         .windows = windows,
                         .row_starts = starts,
                         .image = image,
                         .values = values.data + row * row_elements * item,
                         .positions = positions + row * row_elements,
                         .action = action,
                         .is_partition = is_partition};
      HWY_DYNAMIC_DISPATCH(pool_row)(task);
    }
  });
}

}  // namespace

void max_pool(const Array& input, const Window& window, const Array& values, const Array& positions) {
  if (values.count() == 0) return;
  // The smaller of the two that holds every value of the input exactly.
  const DType wide = input.dtype == float32 || item_size(input.dtype) <= 2 ? float32 : float64;
  const bool stays_narrow = (input.dtype == bfloat16 || input.dtype == uint8) && input.sizes[1] >= min_narrow_channels;
  const DType dtype = stays_narrow ? input.dtype : wide;
  const Ints order = channels_last_order(input.rank());
  const StagedInput image(input, dtype, order);
  const StagedOutput greatest(values, dtype, order);
  const StagedOutput where(positions, int32, order);
  pool_volume(as_volume(*image), as_volume(window), as_volume(*greatest), where->as<int32_t>(), PoolAction::forward);
  greatest.commit();
  where.commit();
}

void max_pool_gradient(const Array& grad, const Array& positions, const Window& window, const Array& result) {
  if (grad.count() == 0) return;
  const DType dtype = compute_dtype(grad.dtype);
  const Ints order = channels_last_order(grad.rank());
  const StagedInput values(grad, dtype, order);
  const StagedInput where(positions, int32, order);
  const StagedOutput image(result, dtype, order);
  pool_volume(as_volume(*image), as_volume(window), as_volume(*values), where->as<int32_t>(), PoolAction::scatter);
  image.commit();
}

void at_maxima(const Array& input, const Array& positions, const Window& window, const Array& result) {
  const DType dtype = compute_dtype(input.dtype);
  const Ints order = channels_last_order(input.rank());
  const StagedInput image(input, dtype, order);
  const StagedInput where(positions, int32, order);
  const StagedOutput values(result, dtype, order);
  pool_volume(as_volume(*image), as_volume(window), as_volume(*values), where->as<int32_t>(), PoolAction::gather);
  values.commit();
}

BRIM_AT_STARTUP {
  kernels::max_pool.set(Device(), max_pool);
  kernels::max_pool_gradient.set(Device(), max_pool_gradient);
}

}  // namespace brim::detail::cpu
#endif
