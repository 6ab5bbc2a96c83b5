#include "brim/framework/cuda.h"

#include <atomic>

#include "brim/framework/cuda_driver.h"

namespace brim::cuda {
namespace {

std::atomic<bool> tf32_allowed = false;

}  // namespace

bool is_available() { return detail::cuda::why_unavailable().empty(); }
void synchronize() { detail::cuda::wait(); }

void set_allow_tf32(bool allowed) { tf32_allowed = allowed; }
bool allows_tf32() { return tf32_allowed; }

}  // namespace brim::cuda
