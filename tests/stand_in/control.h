#pragma once

#include <cstddef>
#include <cstdint>

// What tests may ask of the stand-in, besides what NVIDIA's libraries offer.
extern "C" {

/// How often a function has been called, such as "cuLaunchKernel". There are also "described convolutions" and
/// "planned convolutions".
int64_t stand_in_count(const char* name);
/// The next call of that function fails.
void stand_in_fail(const char* function);

/// BRIM_STAND_IN lists the options that are on at the start:
/// - `dry`: nothing is computed or copied, and reads give zeros;
/// - `memcheck`: each access of a kernel must lie in an allocation;
/// - `nvrtc`: the real NVRTC compiles each kernel too;
/// - `no_algorithms`: cuBLASLt and cuDNN have no kernel for anything.
void stand_in_set(const char* option, bool is_on);

/// The source, after the prelude, of each kernel that has been loaded. Null past the last.
const char* stand_in_kernel(size_t index);
}
