#pragma once

#include "bindings.h"

// The parts of `bind_functions`. Functions of one signature are bound from a table, which compiles one wrapper for all.
namespace brim::python {

void bind_creation(Scopes& scopes);
void bind_elementwise(Scopes& scopes);
void bind_reductions(Scopes& scopes);
void bind_rearranging(Scopes& scopes);
void bind_products(Scopes& scopes);

template <class Function>
struct Documented {
  const char* name;
  Function* function;
  const char* doc;
};

/// `f(2, 3)` or `f((2, 3))`.
Shape sizes_in(const nb::args& args);

/// Positions or counts as a tensor. An empty list has no dtype of its own, and is taken for integers.
Tensor integers_in(nb::handle object);

/// Two arguments as tensors. Python's floats keep all their digits beside a tensor that holds as many.
std::pair<Tensor, Tensor> tensor_pair(nb::handle a, nb::handle b);

}  // namespace brim::python
