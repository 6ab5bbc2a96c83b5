#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "brim/backends/cpu/pad/nest.h"

// In a short row, finding where each element comes from costs more than copying it. So the innermost loops of a large
// pad are compiled, once, into a tile: a list of plain copies and vector shuffles that then runs on every row or plane.
// Reflecting the row (a b c d) by 2 is one load, one shuffle by (2 1 0 1 2 3 2 1), and one store of (c b a b c d c b).

namespace brim::detail::cpu {

/// Parts of a source, one for each part of the result that is written from them.
struct PadSource {
  const std::byte* data;
  int64_t stride;  // in bytes
};
using PadSources = std::span<const PadSource>;

/// One element, repeated.
using FillPattern = std::array<std::byte, 16>;

struct PadTile;

/// The vector code for one kind of lane. It is empty on a processor that has none.
struct ShuffleKernel {
  int lanes = 0;
  int lane_bytes = 0;
  /// Writes `count` tiles one after another, tile i from `data + i * group * stride` of each source.
  void (*run)(const PadTile& tile, std::byte* to, PadSources sources, int64_t count) = nullptr;
  /// Copies `shortest_span` bytes or more. On rows of a few pages it beats `memcpy`, which does not look past them.
  void (*copy)(std::byte* to, const std::byte* from, int64_t bytes) = nullptr;
  /// For gradients: adds up `bytes`, which fill a vector at least, from `data + index * stride` of each source.
  void (*add)(std::byte* to, PadSources sources, int64_t index, int64_t bytes) = nullptr;
  /// It can store a part of a vector, and so keeps rubbish from the end of the result by itself.
  bool has_masks = false;
};

/// Takes one source, and has a lane for each byte. The `wide` one, for short rows, copies no spans.
ShuffleKernel moving_kernel(bool wide = false);
/// Adds its sources in their order. `dtype` is floating, and halves add up in float32.
ShuffleKernel adding_kernel(DType dtype);

/// Rows that each fit one vector of 4-byte words, in the source and in the result.
struct WordRows {
  int64_t source_words;
  int64_t result_words;
  std::array<int32_t, 16> picks = {};  // the source's word for each of the result's
};

struct RowShuffler {
  int64_t max_words = 0;
  /// Writes a row for each sum of an outer and an inner offset.
  void (*run)(const WordRows& rows, std::byte* to, const std::byte* from, std::span<const int64_t> outer,
              std::span<const int64_t> inner) = nullptr;
};

RowShuffler row_shuffler();

/// Offsets and lengths are in bytes.
struct PadTile {
  /// Adjacent in the result and in the source, and at least `shortest_span` long.
  struct Span {
    int64_t to;
    int64_t from;
    int64_t bytes;
  };
  /// For the forward pass: one load, shuffle and store. It may write rubbish where a later move or a span writes.
  struct Move {
    int32_t to;
    int32_t from;
    int32_t second;   // the other load, if the tile has two
    int32_t shuffle;  // among `shuffles`
    int32_t bytes;    // that are right
  };
  /// The byte of the load for each byte of the store, and 64 less for the second load. The constant counts as that.
  struct alignas(64) Lanes : std::array<int8_t, 64> {};
  /// For gradients: a vector of the result, made from its next `loads` loads.
  struct Store {
    int64_t to;
    int64_t loads;
  };
  /// A vector of the source, and which of its lanes goes to each lane of the result; negative for none.
  struct Load {
    int64_t from;
    std::array<int8_t, 16> lanes;
  };
  static constexpr int64_t shortest_span = 64;

  /// Null if the rows are long, or too few to repay the work. The latest are cached.
  static std::shared_ptr<const PadTile> compile(const PadNest& nest, const ShuffleKernel& kernel,
                                                const FillPattern& fill = {});

  /// Writes as many as it can of `count` parts of the result at `level`, and returns how many that is.
  int64_t write(std::byte* to, PadSources sources, int64_t count) const;

  ShuffleKernel kernel;
  FillPattern fill;          // where no source is moved to
  int level = 0;             // it covers the loops from here inwards,
  int64_t group = 1;         // this many times,
  int64_t group_stride = 0;  // with this stride in the source
  int64_t bytes = 0;
  /// A wrap's border comes from far away, and would else take a move of its own.
  bool has_two_loads = false;
  std::vector<Span> spans;
  std::vector<Move> moves;
  std::vector<Lanes> shuffles;  // each once, so that they stay in the first-level cache
  std::vector<Store> stores;
  std::vector<Load> loads;
};

}  // namespace brim::detail::cpu
