#include "brim/framework/state/deep_copy.h"

#include <utility>

namespace brim::detail {
namespace {

thread_local DeepCopy* innermost_copy = nullptr;

}  // namespace

DeepCopy::DeepCopy() : outer_(std::exchange(innermost_copy, this)) {}

DeepCopy::~DeepCopy() { innermost_copy = outer_; }

DeepCopy* DeepCopy::current() { return innermost_copy; }

}  // namespace brim::detail
