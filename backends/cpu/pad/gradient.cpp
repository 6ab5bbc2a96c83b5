#include <algorithm>
#include <cstring>

#include "brim/backends/cpu/pad/tile.h"
#include "brim/framework/runtime/threads.h"
#include "brim/ops/kernels.h"
#include "brim/ops/staging.h"

namespace brim::detail::cpu {
namespace {

/// Positions [begin, end) of an axis, each of which adds up one element of every term.
struct Segment {
  struct Term {
    int64_t from;  // for `begin`
    int64_t step;
  };

  int64_t begin;
  int64_t end;
  std::vector<Term> terms;
};

/// Cuts an axis wherever a run starts or stops. However wide the pad, there are only a few such places.
std::vector<Segment> segments_of(const AxisMap& map, int64_t size) {
  const auto range_of = [](const Run& run) {
    const int64_t last = run.to + (run.length - 1) * run.to_step;
    return std::pair{std::min(run.to, last), std::max(run.to, last) + 1};
  };
  Ints cuts{0, size};
  for (const Run& run : map) {
    const auto [begin, end] = range_of(run);
    for (const int64_t cut : {begin, end}) {
      if (std::find(cuts.begin(), cuts.end(), cut) == cuts.end()) cuts.push_back(cut);
    }
  }
  std::sort(cuts.begin(), cuts.end());
  std::vector<Segment> segments;
  for (size_t i = 0; i + 1 < cuts.size(); ++i) {
    Segment& segment = segments.emplace_back(Segment{cuts[i], cuts[i + 1]});
    for (const Run& run : map) {
      if (const auto [begin, end] = range_of(run); segment.begin < begin || segment.begin >= end) continue;
      const int64_t from = run.from + (segment.begin - run.to) * run.to_step;
      for (int64_t copy = 0; copy < (run.to_step == 0 ? run.length : 1); ++copy) {
        segment.terms.push_back({from + copy, run.to_step});
      }
    }
  }
  // The longest goes first and streams through the gradient, so that the others find their far terms in the cache.
  const auto length = [](const Segment& segment) { return segment.end - segment.begin; };
  std::ranges::rotate(segments, std::ranges::max_element(segments, {}, length));
  return segments;
}

/// Block i of the result is the sum of the blocks at `data + i * stride`.
template <class T>
void add_elements(std::byte* to, PadSources sources, int64_t count, int64_t block_bytes) {
  using Sum = std::conditional_t<HalfElement<T>, float, T>;
  T* result = reinterpret_cast<T*>(to);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t byte = 0; byte < block_bytes; byte += sizeof(T)) {
      Sum sum = -0.0;
      for (const PadSource& source : sources)
        sum += *reinterpret_cast<const T*>(source.data + i * source.stride + byte);
      *result++ = T(sum);
    }
  }
}

auto element_adder(DType dtype) {
  if (is_half(dtype)) return dtype == float16 ? add_elements<Float16> : add_elements<BFloat16>;
  return dtype == float32 ? add_elements<float> : add_elements<double>;
}

/// Gathers: each part of the result is written once, by one thread, from a list of the parts that are its copies.
class PadGradientKernel {
 public:
  PadGradientKernel(const Array& grad, const Array& result, const Ints& order, std::span<const PaddedAxis> axes)
      : nest_(PadDirection::backward, grad, result, order, axes),
        add_elements_(element_adder(real_dtype(grad.dtype))),
        vectors_(adding_kernel(real_dtype(grad.dtype))),
        tile_(PadTile::compile(nest_, vectors_)) {
    for (int level = 0; level < nest_.depth(); ++level) {
      segments_.push_back(segments_of(nest_.map_at(level), nest_.loops[level].size));
    }
  }

  void operator()(Arrays inputs, Arrays outputs) const {
    parallel_for(nest_.block_count, divide_up(nest_.block_bytes, sizeof(float)), [&](int64_t begin, int64_t end) {
      const PadSource whole{inputs[0].data, 0};
      Lists lists(nest_.depth());
      while (begin < end) write(nest_.take_box(begin, end), 0, outputs[0].data, {&whole, 1}, 1, lists);
    });
  }

 private:
  /// Room for the sources of each level.
  using Lists = SmallVector<SmallVector<PadSource, 16>, 6>;

  void add_blocks(std::byte* to, PadSources sources, int64_t count) const {
    int64_t bytes = nest_.block_bytes;
    if (std::ranges::all_of(sources, [&](const PadSource& source) { return source.stride == bytes; })) {
      bytes *= std::exchange(count, 1);
    }
    if (sources.size() == 1 && vectors_.copy != nullptr && bytes >= PadTile::shortest_span) {
      for (int64_t i = 0; i < count; ++i) vectors_.copy(to + i * bytes, sources[0].data + i * sources[0].stride, bytes);
    } else if (sources.size() == 1 && count == 1) {
      std::memcpy(to, sources[0].data, bytes);
    } else if (vectors_.add != nullptr && bytes >= vectors_.lanes * vectors_.lane_bytes) {
      for (int64_t i = 0; i < count; ++i) vectors_.add(to + i * bytes, sources, i, bytes);
    } else {
      add_elements_(to, sources, count, bytes);
    }
  }

  /// Writes `count` parts one after another, each of which is all that the loops from `level` inwards cover of `box`.
  void write(const PadBox& box, int level, std::byte* to, PadSources sources, int64_t count, Lists& lists) const {
    if (sources.empty() && level >= box.whole_from) {
      std::memset(to, 0, count * nest_.loops[level - 1].to_stride);
      return;
    }
    if (level == nest_.depth()) return add_blocks(to, sources, count);
    const PadLoop& loop = nest_.loops[level];
    const bool is_tiled = tile_ && level == tile_->level && level >= box.whole_from;
    for (int64_t i = is_tiled ? tile_->write(to, sources, count) : 0; i < count; ++i) {
      for (const Segment& segment : segments_[level]) {
        const int64_t begin = std::max(segment.begin, box.begins[level]);
        const int64_t end = std::min(segment.end, box.ends[level]);
        if (begin >= end) continue;
        auto& inner = lists[level];
        inner.clear();
        for (const PadSource& source : sources) {
          for (const Segment::Term& term : segment.terms) {
            const int64_t from = term.from + (begin - segment.begin) * term.step;
            inner.push_back({source.data + i * source.stride + from * loop.from_stride, term.step * loop.from_stride});
          }
        }
        write(box, level + 1, to + i * nest_.bytes_at(level) + begin * loop.to_stride, {inner.data(), inner.size()},
              end - begin, lists);
      }
    }
  }

  PadNest nest_;
  void (*add_elements_)(std::byte*, PadSources, int64_t, int64_t);
  ShuffleKernel vectors_;
  std::shared_ptr<const PadTile> tile_;
  std::vector<std::vector<Segment>> segments_;  // of each loop
};

Kernel pad_gradient_kernel(const Array& grad, const Array& result, std::span<const PaddedAxis> axes) {
  const Ints order = memory_order(result);
  if (!is_broadcast(grad)) return with_dense_output(PadGradientKernel(grad, result, order, axes), result, order);
  // The gradient of a sum is one number. Vectors need it spelt out, and still win.
  const Array dense = dense_array("pad", grad.dtype, grad.device, grad.sizes, order);
  return [kernel = pad_gradient_kernel(dense, result, axes), order](Arrays inputs, Arrays outputs) {
    const StagedInput staged(inputs[0], inputs[0].dtype, order);
    kernel(Arrays::List{&*staged}, outputs);
  };
}

}  // namespace

BRIM_AT_STARTUP { kernels::pad_gradient.set(Device(), pad_gradient_kernel); }

}  // namespace brim::detail::cpu
