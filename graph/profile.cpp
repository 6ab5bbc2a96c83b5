#include "brim/graph/profile.h"

#include <utility>

namespace brim::detail {
namespace {
thread_local Profiler* active = nullptr;
}

Profiler::Profiler() : previous_(std::exchange(active, this)) {}

Profiler::~Profiler() { active = previous_; }

Profiler* Profiler::current() { return active; }

}  // namespace brim::detail
