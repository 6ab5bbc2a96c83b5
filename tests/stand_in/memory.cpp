#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "calls.h"
#include "stream.h"

namespace brim::stand_in {
namespace {

constexpr size_t capacity = 80'000'000'000;
constexpr size_t address_space = size_t{1} << 39U;
/// On either side of an allocation. It is also all the alignment that CUDA promises.
constexpr size_t margin = 256;
constexpr size_t page = 4096;
constexpr size_t min_to_unmap = size_t{1} << 20U;
constexpr std::byte poison{0xff};

using Ranges = std::map<const std::byte*, size_t>;

struct Memory {
  std::byte* start = static_cast<std::byte*>(
      mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t extent = 0;
  size_t used = 0;
  std::map<size_t, std::vector<std::byte*>> free_slots;  // by size
  Ranges given;                                          // as the caller sees them
  Ranges live;                                           // as far as the stream has run
  Ranges pinned;

  Memory() { require(start != MAP_FAILED, "cannot reserve its address space"); }
};

size_t slot_size(size_t bytes) { return std::max(page, std::bit_ceil(bytes + 2 * margin)); }

bool holds(const Ranges& ranges, const void* data, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  auto range = ranges.upper_bound(first);
  return range != ranges.begin() && (--range, first + bytes <= range->first + range->second);
}

}  // namespace

std::byte* allocate(size_t bytes) {
  Memory& memory = the<Memory>();
  if (bytes > capacity - memory.used) return nullptr;
  std::vector<std::byte*>& slots = memory.free_slots[slot_size(bytes)];
  if (slots.empty()) {
    if (memory.extent + slot_size(bytes) > address_space) return nullptr;
    slots.push_back(memory.start + memory.extent);
    memory.extent += slot_size(bytes);
  }
  std::byte* data = slots.back() + margin;
  slots.pop_back();
  memory.used += bytes;
  memory.given[data] = bytes;
  enqueue({[=] {
    the<Memory>().live[data] = bytes;
    std::fill_n(data - margin, margin + (is_on("dry") ? 0 : bytes), poison);
    std::fill_n(data + bytes, margin, poison);
  }});
  return data;
}

void release(std::byte* data) {
  Memory& memory = the<Memory>();
  require(memory.given.contains(data), "memory is freed that is not allocated");
  const size_t bytes = memory.given.extract(data).mapped();
  memory.used -= bytes;
  memory.free_slots[slot_size(bytes)].push_back(data - margin);
  enqueue({[=] {
    the<Memory>().live.erase(data);
    require(std::count(data - margin, data, poison) == margin, "a kernel wrote before its array");
    require(std::count(data + bytes, data + bytes + margin, poison) == margin, "a kernel wrote past its array");
    if (bytes >= min_to_unmap) {
      madvise(data - margin, slot_size(bytes), MADV_DONTNEED);
    } else {
      std::fill_n(data, bytes, poison);
    }
  }});
}

std::byte* allocate_pinned(size_t bytes) {
  auto* data = new std::byte[bytes];
  std::fill_n(data, bytes, poison);
  the<Memory>().pinned[data] = bytes;
  return data;
}

void release_pinned(std::byte* data) {
  require(the<Memory>().pinned.erase(data) > 0, "pinned memory is freed that is not allocated");
  delete[] data;
}

bool is_pinned(const void* data, size_t bytes) { return holds(the<Memory>().pinned, data, bytes); }

void require_allocated(std::string_view user, const void* data, size_t bytes) {
  require(holds(the<Memory>().live, data, bytes), "{} uses {} bytes at {}, which are not all in one allocation", user,
          bytes, data);
}

void expose_memory(bool is_exposed) {
  const Memory& memory = the<Memory>();
  require(mprotect(memory.start, memory.extent, is_exposed ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
          "cannot protect its memory");
}

}  // namespace brim::stand_in
