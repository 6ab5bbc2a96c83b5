#include "brim/framework/tracing.h"

#include <utility>

#include "brim/framework/tensor_impl.h"

namespace brim::detail {
namespace {
thread_local Tracer* current = nullptr;
}

Tracer* current_tracer() { return current; }

TracerScope::TracerScope(Tracer* tracer) : previous_(std::exchange(current, tracer)) {}

TracerScope::TracerScope(const Tensor& tensor)
    : TracerScope(current != nullptr || !tensor.defined() ? current : tensor.impl().tracer.get()) {}

TracerScope::~TracerScope() { current = previous_; }

}  // namespace brim::detail
