#include "brim/backends/cuda/engine/launch.h"

#include <cstring>
#include <numeric>

#include "brim/backends/cuda/engine/prelude.h"
#include "brim/backends/cuda/runtime/gpu.h"

namespace brim::detail::cuda {
namespace {

// A position may pass the end by one stride of the whole grid, and must still fit.
constexpr int64_t max_blocks = int64_t{1} << 20U;
constexpr int64_t reach_of_32_bits = int64_t{1} << 30U;

int64_t reach_of(const Ints& sizes, const Ints& strides) {
  int64_t count = 1;
  int64_t distance = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    count *= sizes[axis];
    distance += std::abs(strides[axis]) * (sizes[axis] - 1);
  }
  return std::max(count, distance);
}

}  // namespace

void Words::add_element(const std::byte* element, int64_t bytes) {
  std::array<std::byte, vector_bytes> slot;
  for (int64_t offset = 0; offset < vector_bytes; offset += bytes) std::memcpy(&slot[offset], element, bytes);
  add(slot);
}

void Words::add_element(const Scalar& value, DType dtype) {
  alignas(vector_bytes) std::array<std::byte, vector_bytes> element{};
  value.store(dtype, element.data());
  add_element(element.data(), item_size(dtype));
}

/// Granlund and Montgomery, "Division by invariant integers using multiplication" (1994).
void Words::add_divisor(int64_t size) {
  const int64_t small = std::clamp<int64_t>(size, 1, reach_of_32_bits);
  const int64_t shift = std::bit_width(static_cast<uint64_t>(small - 1));
  add(size, (((int64_t{1} << shift) - small) << 32U) / small + 1, shift);
}

void Words::add_one(const LoopNest& nest) {
  for (const int64_t size : nest.sizes) add_divisor(size);
  for (const Ints& strides : nest.strides) add(strides);
}

void launch(const std::string& source, int64_t threads, const Words& argument) {
  launch(source, {divide_up(threads, block_threads), block_threads}, argument);
}

void launch(const std::string& source, Grid grid, const Words& argument) {
  if (grid.blocks == 0) return;
  grid.blocks = std::min(grid.blocks, max_blocks);
  const auto& words = argument.list();
  gpu().launch(prelude(), source, grid, {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

int64_t reach_of(const Array& array) { return reach_of(array.sizes, array.strides); }

int64_t reach_of(const LoopNest& nest) {
  int64_t reach = 0;
  for (const Ints& strides : nest.strides) reach = std::max(reach, reach_of(nest.sizes, strides));
  return reach;
}

std::string index_type(int64_t reach) {
  return reach < reach_of_32_bits ? "using Index = int32;\n" : "using Index = int64;\n";
}

std::string_view item_type(int64_t bytes) {
  constexpr std::array names{"uint8", "uint16", "uint32", "uint64", "Pack<uint32, 4>"};
  return names[std::countr_zero(static_cast<uint64_t>(bytes))];
}

int64_t alignment_of(const std::byte* data) { return std::gcd(std::bit_cast<int64_t>(data), vector_bytes); }

}  // namespace brim::detail::cuda
