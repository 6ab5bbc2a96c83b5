#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// The GPU's memory. The host cannot touch it, fresh memory holds NaN, and a write beside an allocation is found.
namespace brim::stand_in {

// Both take effect in the order of the stream. Null if the memory is used up.
std::byte* allocate(size_t bytes);
void release(std::byte* data);

std::byte* allocate_pinned(size_t bytes);
void release_pinned(std::byte* data);
bool is_pinned(const void* data, size_t bytes);

/// For a task that is running: the bytes must lie within one allocation.
void require_allocated(std::string_view user, const void* data, size_t bytes);
/// Opens the memory to this process for as long as tasks run.
void expose_memory(bool is_exposed);

}  // namespace brim::stand_in
