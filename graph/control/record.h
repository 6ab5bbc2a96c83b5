#pragma once

#include "brim/autograd/autograd.h"

// Traces the functions of a loop or a branch into bodies, and adds its node to the graph that is being recorded.
namespace brim::detail {

/// A scan over `xs`. With none it is a while loop, whose first carry is the condition.
Tensors record_loop(std::string_view op, const TensorFunction& step, const Tensors& carries, const Tensors& xs,
                    bool reverse);
Tensors record_cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
                    const std::function<Tensors()>& if_false, bool inlined = false);

}  // namespace brim::detail
