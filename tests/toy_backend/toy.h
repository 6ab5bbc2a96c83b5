#pragma once

#include <cstdint>

// The device "toy": a back end with memory of its own, one kernel and one pass, and no line outside this folder.
namespace brim::toy {

struct Counts {
  int64_t buffers = 0;  // that are in use
  int64_t programs = 0;
  int64_t plans = 0;
};

inline Counts counts;

}  // namespace brim::toy
