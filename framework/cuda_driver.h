#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// All that Brim asks of CUDA. Work from every thread goes to one stream of the first GPU, so it runs in call order.

namespace brim::detail::cuda {

/// Why the GPU cannot be used, or empty if it can. The first call loads the libraries.
const std::string& why_unavailable();
/// The same for `compile`, which needs no GPU.
const std::string& why_no_compiler();

/// Null if the GPU's memory is used up.
std::byte* allocate(size_t bytes);
/// Work that is already queued may still use the memory.
void release(std::byte* data) noexcept;
/// Returns freed memory to the system. Does not start the driver.
void trim_pool();
/// Waits for all queued work. Does not start the driver.
void wait();

// The host's memory is free for other use when these return.
void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes);
void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes);

/// Machine code for a compute capability, such as 90.
std::string compile(const std::string& source, int architecture);

/// A `__global__` function. It stays loaded for as long as the process lives.
struct Function {
  void* handle = nullptr;
};

/// Compiles for the GPU at hand, and finds `extern "C" __global__ void run`.
Function load(const std::string& source);
/// `argument` points to the function's one parameter.
void launch(Function function, int64_t blocks, int64_t threads, const void* argument);

}  // namespace brim::detail::cuda
