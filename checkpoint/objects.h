#pragma once

#include <functional>

#include "brim/checkpoint/checkpoint.h"
#include "brim/framework/io/json.h"

// What a checkpoint holds of each kind of object.
namespace brim::detail {

struct ObjectState {
  Json description;  // "kind", and whatever is no tensor
  TensorDict tensors;
  TensorDict gradients;  // of those among the tensors that have one
};

ObjectState state_of(const Stateful& object);

/// Checks `saved` against the object, and moves its tensors to the object's devices. Only the result changes the
/// object.
std::function<void()> prepare_to_restore(const Stateful& object, ObjectState saved);

}  // namespace brim::detail
