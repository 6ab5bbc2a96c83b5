#include "brim/framework/tracing.h"

#include <atomic>
#include <utility>

#include "brim/framework/tensor_impl.h"

namespace brim::detail {
namespace {
thread_local Tracer* current = nullptr;
std::atomic<int64_t> tracer_count = 0;
}  // namespace

Tracer::Tracer(Tracer* outer) : outer_(outer != nullptr ? outer->shared_from_this() : nullptr) { ++tracer_count; }
Tracer::~Tracer() { --tracer_count; }

Tracer* current_tracer() { return current; }
bool any_tracer_exists() { return tracer_count.load(std::memory_order_relaxed) > 0; }

TracerScope::TracerScope(Tracer* tracer) : previous_(std::exchange(current, tracer)) {}

TracerScope::TracerScope(const Tensor& tensor)
    : TracerScope(current != nullptr || !tensor.defined() ? current : tensor.impl().tracer.get()) {}

TracerScope::~TracerScope() { current = previous_; }

}  // namespace brim::detail
