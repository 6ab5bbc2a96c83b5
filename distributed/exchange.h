#pragma once

#include <string>

#include "brim/nn/module.h"

// Collectives as operators, so that they run eagerly and in graphs alike.
namespace brim::detail {

/// What every rank ends up with.
enum class Outcome : uint8_t { first, mean };

/// Rank 0's values, or their means over the ranks. `call` and the names are for the message if the ranks disagree.
Tensors exchange(const std::string& call, Outcome outcome, const nn::Named<Tensor>& values);

/// Waits for all ranks, and throws unless they all give this text. Its first line names the call.
inline void meet(const std::string& call) { exchange(call, Outcome::first, {}); }

}  // namespace brim::detail
