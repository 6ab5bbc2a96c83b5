#pragma once

#include <array>
#include <cstdint>

namespace brim::detail {

/// Philox 4x32 with 10 rounds (Salmon et al., 2011): 128 random bits as a pure function of a counter and a key.
inline std::array<uint32_t, 4> philox(uint64_t counter_low, uint64_t counter_high, uint64_t key) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32U); };
  std::array block{low(counter_low), high(counter_low), low(counter_high), high(counter_high)};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * block[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * block[2];
    block = {high(second) ^ block[1] ^ (low(key) + round * 0x9E3779B9U), low(second),
             high(first) ^ block[3] ^ (high(key) + round * 0xBB67AE85U), low(first)};
  }
  return block;
}

}  // namespace brim::detail
