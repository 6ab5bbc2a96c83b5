#pragma once

#include <string>

namespace brim::cuda {

/// True if tensors can live on "cuda": this build has the back end, and there is a driver, a GPU and NVRTC.
bool is_available();
/// Throws, with the reason, if no GPU is available.
std::string device_name();

/// Waits until the GPU has done all that was asked of it. Reading a tensor waits by itself, so this is for timing.
void synchronize();

/// Lets float32 matrix products, convolutions and attention round their operands to TF32, which keeps 10 bits of the
/// fraction. Off by default. It holds for the whole process, and also for functions that are already hybridized.
void set_allow_tf32(bool allowed);
bool allows_tf32();

}  // namespace brim::cuda
