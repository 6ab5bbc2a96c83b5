#pragma once

#include <bit>
#include <cstdint>

namespace brim {

/// An element of a float16 tensor. It only stores: arithmetic happens in float.
struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000U) {
      result = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      result = (magnitude - ((127U - 15U) << 23U) + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<uint16_t>(result | ((word >> 16U) & 0x8000U));
  }

  operator float() const {
    const uint32_t shifted = (bits & 0x7fffU) << 13U;
    const float magnitude = (bits & 0x7c00U) == 0x7c00U ? std::bit_cast<float>(shifted | 0x7f800000U)
                                                        : std::bit_cast<float>(shifted) * 0x1p112F;
    return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
  }
};

/// An element of a bfloat16 tensor: the upper half of a float, rounded to even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>((is_nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16U) & 1U)) >> 16U);
  }

  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }
};

}  // namespace brim
