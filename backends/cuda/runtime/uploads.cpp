#include "brim/backends/cuda/runtime/uploads.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace brim::detail::cuda {
namespace {

constexpr size_t largest_pinned_copy = size_t{128} << 10U;
constexpr size_t pinned_half_bytes = size_t{1} << 20U;
constexpr size_t landing_half_bytes = size_t{128} << 20U;
constexpr size_t piece_bytes = landing_half_bytes / 4;
constexpr size_t piece_alignment = 256;

}  // namespace

Uploads::Uploads(const DriverCalls& driver)
    : driver_(driver), pinned_{pinned_half_bytes}, landing_{landing_half_bytes} {
  void* memory = nullptr;
  require(driver.cuMemHostAlloc(&memory, 2 * pinned_half_bytes, 0));
  pinned_.memory = static_cast<std::byte*>(memory);
  for (Ring* ring : {&pinned_, &landing_}) {
    for (CUevent& event : ring->emptied) require(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  }
  require(driver.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
}

std::byte* Uploads::take(Ring& ring, size_t bytes) const {
  if (ring.used + bytes > ring.half_bytes) {
    require(driver_.cuEventRecord(ring.emptied[ring.half], shared_stream));
    require(driver_.cuEventSynchronize(ring.emptied[1 - ring.half]));
    ring.half = 1 - ring.half;
    ring.used = 0;
  }
  std::byte* place = ring.memory + ring.half * ring.half_bytes + ring.used;
  ring.used += (bytes + piece_alignment - 1) / piece_alignment * piece_alignment;
  return place;
}

void Uploads::copy(std::byte* destination, const std::byte* source, size_t bytes) {
  if (bytes > largest_pinned_copy) {
    const bool is_busy = driver_.cuStreamQuery(shared_stream) == CUDA_ERROR_NOT_READY;
    if (is_busy && overlap(destination, source, bytes)) return;
    return require(driver_.cuMemcpyHtoD(address_of(destination), source, bytes));
  }
  const std::lock_guard lock(pinned_mutex_);
  std::byte* staged = take(pinned_, bytes);
  std::memcpy(staged, source, bytes);
  require(driver_.cuMemcpyHtoDAsync(address_of(destination), staged, bytes, shared_stream));
}

bool Uploads::overlap(std::byte* destination, const std::byte* source, size_t bytes) {
  const std::lock_guard lock(landing_mutex_);
  if (landing_.memory == nullptr) {
    // Not from the pool, whose memory may still be in use on the shared stream.
    CUdeviceptr address = 0;
    if (driver_.cuMemAlloc(&address, 2 * landing_half_bytes) != CUDA_SUCCESS) return false;
    landing_.memory = std::bit_cast<std::byte*>(address);
  }
  for (size_t done = 0; done < bytes; done += piece_bytes) {
    const size_t size = std::min(piece_bytes, bytes - done);
    const CUdeviceptr landed = address_of(take(landing_, size));
    require(driver_.cuMemcpyHtoDAsync(landed, source + done, size, stream_));
    require(driver_.cuStreamSynchronize(stream_));
    require(driver_.cuMemcpyDtoDAsync(address_of(destination + done), landed, size, shared_stream));
  }
  return true;
}

void Uploads::trim() {
  const std::lock_guard lock(landing_mutex_);
  if (landing_.memory == nullptr) return;
  require(driver_.cuStreamSynchronize(shared_stream));
  require(driver_.cuMemFree(address_of(std::exchange(landing_.memory, nullptr))));
}

}  // namespace brim::detail::cuda
