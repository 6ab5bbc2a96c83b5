// Runs a PadTile, or a small pad's rows, on Highway vectors.

#include <algorithm>

#include "brim/backends/cpu/pad/tile.h"

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "brim/backends/cpu/pad/shuffles.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace brim::detail::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int prefetch_bytes = 1536;
/// A vector is a cache line. The processor then keeps up best with code that goes through memory in order.
constexpr bool is_wide = HWY_TARGET <= HWY_AVX3;

template <class D>
HWY_INLINE auto load_bytes(D d, const std::byte* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(from)));
}

template <class D>
HWY_INLINE void store_bytes(hn::Vec<D> vector, D /*d*/, std::byte* to) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(to));
}

/// The lanes that one load contributes, in their places.
template <class D>
class Shuffle {
 public:
  using Lane = hn::TFromD<D>;

  explicit Shuffle(const PadTile::Load& load) : lanes_(widened(load.lanes.data())) {}

  HWY_INLINE hn::Vec<D> operator()(hn::Vec<D> loaded, hn::Vec<D> elsewhere) const {
    const D d;
    const auto is_unused = hn::RebindMask(d, hn::Lt(lanes_, hn::Zero(Signed())));
    const auto indices = hn::And(lanes_, hn::Set(Signed(), hn::MaxLanes(d) - 1));
    return hn::IfThenElse(is_unused, elsewhere, hn::TableLookupLanes(loaded, hn::IndicesFromVec(d, indices)));
  }

 private:
  using Signed = hn::RebindToSigned<D>;

  static HWY_INLINE hn::Vec<Signed> widened(const int8_t* lanes) {
    const auto narrow = hn::LoadU(hn::Rebind<int8_t, D>(), lanes);
    if constexpr (sizeof(Lane) == 4) return hn::PromoteTo(Signed(), narrow);
    if constexpr (sizeof(Lane) == 8) return hn::PromoteTo(Signed(), hn::PromoteTo(hn::Rebind<int32_t, D>(), narrow));
  }

  hn::Vec<Signed> lanes_;
};

/// The backward pass, for elements of type T.
template <class T>
struct Adding {
  using D = hn::ScalableTag<std::conditional_t<HalfElement<T>, float, T>>;
  using V = hn::Vec<D>;
  using Halves = hn::Rebind<std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, uint16_t>, D>;
  using Words = hn::RebindToUnsigned<D>;
  static constexpr int lane_bytes = sizeof(T);

  /// Adding -0.0 changes nothing, so a sum has the bits that a plain loop gives.
  static HWY_INLINE V nothing() { return hn::SignBit(D()); }

  static HWY_INLINE V load(const std::byte* from) {
    if constexpr (std::is_same_v<T, Float16>) {
      return hn::PromoteTo(D(), load_bytes(Halves(), from));
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(D(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), load_bytes(Halves(), from))));
    } else {
      return load_bytes(D(), from);
    }
  }

  static HWY_INLINE V combine(V earlier, V loaded, const Shuffle<D>& shuffle) {
    return hn::Add(earlier, shuffle(loaded, nothing()));
  }

  static HWY_INLINE void store(V sum, std::byte* to) {
    if constexpr (std::is_same_v<T, Float16>) {
      store_bytes(hn::DemoteTo(Halves(), sum), Halves(), to);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      // To even. A NaN that is a sum of bfloat16s has zeros below, so nothing carries out of it.
      const auto bits = hn::BitCast(Words(), sum);
      const auto bias = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1)), hn::Set(Words(), 0x7fff));
      const auto rounded = hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<16>(hn::Add(bits, bias)));
      store_bytes(hn::DemoteTo(Halves(), rounded), Halves(), to);
    } else {
      store_bytes(sum, D(), to);
    }
  }
};

/// The processor's own prefetcher loses track of loads and stores that hop about.
HWY_INLINE void prefetch(const std::byte* at) { __builtin_prefetch(at + prefetch_bytes); }

/// A cache line at a time. The last one overlaps the one before it.
inline void copy_span(std::byte* to, const std::byte* from, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  const auto copy_line = [&](int64_t at) HWY_ATTR {
    for (int64_t i = 0; i < PadTile::shortest_span; i += hn::MaxLanes(d))
      store_bytes(load_bytes(d, from + at + i), d, to + at + i);
  };
  const int64_t last = bytes - PadTile::shortest_span;
  for (int64_t at = 0; at < last; at += PadTile::shortest_span) {
    if (!is_wide) prefetch(to + at);
    copy_line(at);
  }
  copy_line(last);
}

template <class Kind, size_t Extent>
HWY_INLINE void add_span(std::byte* to, std::span<const PadSource, Extent> sources, int64_t index, int64_t from,
                         int64_t bytes) {
  constexpr int64_t step = hn::MaxLanes(typename Kind::D()) * Kind::lane_bytes;
  const auto add_at = [&](int64_t at) HWY_ATTR {
    auto sum = Kind::nothing();
    for (const PadSource& source : sources)
      sum = hn::Add(sum, Kind::load(source.data + index * source.stride + from + at));
    Kind::store(sum, to + at);
  };
  for (int64_t at = 0; at < bytes - step; at += step) add_at(at);
  add_at(bytes - step);
}

/// A copy that no store can alias, so that it stays in registers.
template <size_t Count>
HWY_INLINE std::array<PadSource, Count> local_copy(PadSources sources) {
  std::array<PadSource, Count> copy;
  std::copy_n(sources.begin(), Count, copy.begin());
  return copy;
}

template <class Kind>
void add(std::byte* to, PadSources sources, int64_t index, int64_t bytes) {
  if (sources.size() == 2) return add_span<Kind, 2>(to, local_copy<2>(sources), index, 0, bytes);
  add_span<Kind>(to, sources, index, 0, bytes);
}

/// Writes `Count` tiles from tile `first` on. They share each entry of the table, and hide each other's latency.
template <class Kind, int Count, size_t Extent>
HWY_INLINE void write_tiles(const PadTile& tile, std::byte* result, std::span<const PadSource, Extent> sources,
                            int64_t first) {
  const int64_t bytes = tile.bytes;
  const int64_t group = tile.group;
  std::byte* to = result + first * bytes;
  for (int i = 0; i < Count && !tile.spans.empty(); ++i) {
    const int64_t index = (first + i) * group;
    for (const PadTile::Span span : tile.spans) {
      if constexpr (Extent == 1) {
        copy_span(to + i * bytes + span.to, sources[0].data + index * sources[0].stride + span.from, span.bytes);
      } else {
        add_span<Kind>(to + i * bytes + span.to, sources, index, span.from, span.bytes);
      }
    }
  }

  const auto start = Kind::nothing();
  const PadTile::Load* loads = tile.loads.data();
  for (const PadTile::Store store : tile.stores) {
    typename Kind::V vectors[Count];
    for (auto& vector : vectors) vector = start;
    for (const PadSource source : sources) {
      const int64_t stride = group * source.stride;
      for (const PadTile::Load& load : std::span(loads, store.loads)) {
        const Shuffle<typename Kind::D> shuffle(load);
        const std::byte* from = source.data + first * stride + load.from;
        if (is_wide) prefetch(from);
        for (int i = 0; i < Count; ++i) vectors[i] = Kind::combine(vectors[i], Kind::load(from + i * stride), shuffle);
      }
    }
    for (int i = 0; i < Count; ++i) {
      prefetch(to + i * bytes + store.to);
      Kind::store(vectors[i], to + i * bytes + store.to);
    }
    loads += store.loads;
  }
}

template <class Kind, size_t Extent>
HWY_INLINE void write_all(const PadTile& tile, std::byte* to, std::span<const PadSource, Extent> sources,
                          int64_t count) {
  constexpr int together = is_wide ? 1 : 4;
  int64_t done = 0;
  for (; done + together <= count; done += together) write_tiles<Kind, together>(tile, to, sources, done);
  for (; done < count; ++done) write_tiles<Kind, 1>(tile, to, sources, done);
}

template <class Kind>
void run(const PadTile& tile, std::byte* to, PadSources sources, int64_t count) {
  if (sources.size() > 2) return write_all<Kind>(tile, to, sources, count);
  if (sources.size() == 2) return write_all<Kind, 2>(tile, to, local_copy<2>(sources), count);
  write_all<Kind, 1>(tile, to, local_copy<1>(sources), count);
}

template <class Kind>
ShuffleKernel kernel_of() {
  return {static_cast<int>(hn::MaxLanes(typename Kind::D())), Kind::lane_bytes, run<Kind>, copy_span, add<Kind>};
}

/// The forward pass, `Count` tiles at a time for as long as that many are left. AVX2's byte shuffle cannot cross the
/// halves of a vector, so it takes 16 bytes. Returns how many tiles it wrote.
template <int Count, bool HasConstants>
HWY_INLINE int64_t move_tiles(const PadTile& tile, std::byte* to, const std::byte* from, int64_t stride,
                              int64_t count) {
  const hn::Full128<int8_t> d;
  // Copies that no store can alias.
  const auto fill = load_bytes(d, tile.fill.data());
  const std::span moves = tile.moves;
  const std::span spans = tile.spans;
  const PadTile::Lanes* shuffles = tile.shuffles.data();
  const int64_t bytes = tile.bytes;
  for (int64_t left = count; left >= Count; left -= Count, to += Count * bytes, from += Count * stride) {
    for (const PadTile::Move& move : moves) {
      const auto lanes = hn::Load(d, shuffles[move.shuffle].data());
      const auto constants = hn::And(fill, hn::BroadcastSignBit(lanes));
      const std::byte* source = from + move.from;
      std::byte* target = to + move.to;
#pragma GCC unroll 4
      for (int i = 0; i < Count; ++i) {
        const auto moved = hn::TableLookupBytesOr0(load_bytes(d, source + i * stride), lanes);
        store_bytes(HasConstants ? hn::Or(moved, constants) : moved, d, target + i * bytes);
      }
    }
    for (int i = 0; i < Count && !spans.empty(); ++i) {
      for (const PadTile::Span span : spans)
        copy_span(to + i * bytes + span.to, from + i * stride + span.from, span.bytes);
    }
  }
  return count - count % Count;
}

template <bool HasConstants>
void move_all(const PadTile& tile, std::byte* to, PadSource source, int64_t count) {
  const int64_t stride = tile.group * source.stride;
  // With spans, the moves of several tiles would run ahead of the prefetches.
  const int64_t done = tile.spans.empty() ? move_tiles<4, HasConstants>(tile, to, source.data, stride, count) : 0;
  move_tiles<1, HasConstants>(tile, to + done * tile.bytes, source.data + done * stride, stride, count - done);
}

void run_moves(const PadTile& tile, std::byte* to, PadSources sources, int64_t count) {
  (tile.fill == FillPattern() ? move_all<false> : move_all<true>)(tile, to, sources[0], count);
}

#if HWY_TARGET <= HWY_AVX3
#define BRIM_VBMI __attribute__((target("avx512f,avx512bw,avx512vbmi,bmi2")))
/// VBMI picks a whole cache line's bytes from two vectors: the load, and the constant or a second load.
template <bool HasTwoLoads>
BRIM_VBMI void move_lines(const PadTile& tile, std::byte* to, PadSources sources, int64_t count) {
  const __m512i fill =
      _mm512_maskz_broadcast_i32x4(0xffff, _mm_loadu_si128(reinterpret_cast<const __m128i*>(&tile.fill)));
  // Copies that no store can alias.
  const std::span moves = tile.moves;
  const PadTile::Lanes* shuffles = tile.shuffles.data();
  const int64_t bytes = tile.bytes;
  const int64_t stride = tile.group * sources[0].stride;
  const std::byte* const end = to + count * bytes;
  // A whole tile at least, since a wrap starts at the far end of its source.
  const int64_t ahead = std::max<int64_t>(prefetch_bytes, stride);
  for (const std::byte* from = sources[0].data; to < end; to += bytes, from += stride) {
    const bool is_near_end = end - to < bytes + 64;
    for (const PadTile::Move& move : moves) {
      const std::byte* source = from + move.from;
      std::byte* target = to + move.to;
      __builtin_prefetch(source + ahead);
      __builtin_prefetch(target + prefetch_bytes);
      const __m512i second = HasTwoLoads ? _mm512_loadu_si512(from + move.second) : fill;
      const __m512i moved =
          _mm512_permutex2var_epi8(_mm512_loadu_si512(source), _mm512_load_si512(shuffles + move.shuffle), second);
      if (is_near_end) [[unlikely]] {
        _mm512_mask_storeu_epi8(target, _bzhi_u64(~uint64_t{0}, move.bytes), moved);
      } else {
        _mm512_storeu_si512(target, moved);
      }
    }
  }
}
#undef BRIM_VBMI

void run_wide_moves(const PadTile& tile, std::byte* to, PadSources sources, int64_t count) {
  (tile.has_two_loads ? move_lines<true> : move_lines<false>)(tile, to, sources, count);
}
#endif

}  // namespace

ShuffleKernel find_moving([[maybe_unused]] bool wide) {
#if HWY_TARGET <= HWY_AVX3
  if (wide && __builtin_cpu_supports("avx512vbmi")) return {64, 1, run_wide_moves, copy_span, nullptr, true};
#endif
  return {16, 1, run_moves, copy_span};
}

ShuffleKernel find_adding(DType dtype) {
  if (dtype == float16) return kernel_of<Adding<Float16>>();
  if (dtype == bfloat16) return kernel_of<Adding<BFloat16>>();
  return dtype == float32 ? kernel_of<Adding<float>>() : kernel_of<Adding<double>>();
}

void shuffle_rows(const WordRows& rows, std::byte* to, const std::byte* from, std::span<const int64_t> outer,
                  std::span<const int64_t> inner) {
  const hn::ScalableTag<int32_t> d;
  const auto picks = hn::SetTableIndices(d, rows.picks.data());
  const auto in_source = hn::FirstN(d, rows.source_words);
  const auto in_result = hn::FirstN(d, rows.result_words);
  const int64_t row_bytes = 4 * rows.result_words;
  for (const int64_t plane : outer) {
    for (const int64_t row : inner) {
      const auto words = hn::MaskedLoad(in_source, d, reinterpret_cast<const int32_t*>(from + plane + row));
      hn::BlendedStore(hn::TableLookupLanes(words, picks), in_result, d, reinterpret_cast<int32_t*>(to));
      to += row_bytes;
    }
  }
}

RowShuffler find_row_shuffler() {
  return {HWY_MEM_OPS_MIGHT_FAULT ? 0 : hn::MaxLanes(hn::ScalableTag<int32_t>()), shuffle_rows};
}
#else
RowShuffler find_row_shuffler() { return {}; }
ShuffleKernel find_moving(bool /*wide*/) { return {}; }
ShuffleKernel find_adding(DType /*dtype*/) { return {}; }
#endif

}  // namespace brim::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace brim::detail::cpu {

HWY_EXPORT(find_moving);
HWY_EXPORT(find_adding);
HWY_EXPORT(find_row_shuffler);

RowShuffler row_shuffler() { return HWY_DYNAMIC_DISPATCH(find_row_shuffler)(); }
ShuffleKernel moving_kernel(bool wide) { return HWY_DYNAMIC_DISPATCH(find_moving)(wide); }
ShuffleKernel adding_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_adding)(dtype); }

}  // namespace brim::detail::cpu
#endif
