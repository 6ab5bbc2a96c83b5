#include "brim/framework/state/grad_mode.h"

#include <utility>

namespace brim {
namespace {
thread_local bool grad_enabled = true;
}

bool is_grad_enabled() { return grad_enabled; }

void set_grad_enabled(bool enabled) { grad_enabled = enabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(grad_enabled, enabled)) {}

GradMode::~GradMode() { grad_enabled = previous_; }

}  // namespace brim
