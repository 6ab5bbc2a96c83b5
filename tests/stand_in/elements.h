#pragma once

#include <brim/framework/util/half.h>

#include <cstddef>
#include <vector>

#include "memory.h"

namespace brim::stand_in {

enum class Type : uint8_t { float32, float16, bfloat16 };

/// The memory that a library's operand spans, read and written as float.
struct Elements {
  void* data;
  Type type;
  int64_t count;

  void require_allocated(std::string_view user) const {
    stand_in::require_allocated(user, data, count * (type == Type::float32 ? 4 : 2));
  }

  /// TF32 keeps 10 bits of the fraction.
  std::vector<float> read(bool as_tf32) const {
    if (type == Type::float16) return {as<Float16>(), as<Float16>() + count};
    if (type == Type::bfloat16) return {as<BFloat16>(), as<BFloat16>() + count};
    std::vector<float> values(as<float>(), as<float>() + count);
    for (float& value : values) {
      if (as_tf32) value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1fffU);
    }
    return values;
  }

  void write(int64_t index, float value) const {
    if (type == Type::float32) as<float>()[index] = value;
    if (type == Type::float16) as<Float16>()[index] = Float16(value);
    if (type == Type::bfloat16) as<BFloat16>()[index] = BFloat16(value);
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace brim::stand_in
