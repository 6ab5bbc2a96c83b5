#pragma once

#include "brim/data/data_loader.h"
#include "brim/nn/module.h"

namespace brim::detail {
Batches shard_among_ranks(const Batches& loader);
}

// Data-parallel training over Open MPI, which the first of these calls loads and starts. From `broadcast` on, every
// rank must make the same calls in the same order. Where they do not, all of them throw.
namespace brim::distributed {

/// True if this build has MPI support and the library is installed. It starts nothing.
bool is_available();
/// This process's number, from 0.
int rank();
/// The number of processes.
int world_size();

/// Gives every rank the parameters and buffers of rank 0.
void broadcast(const nn::Module& module);

/// This rank's share of each pass, in the order that rank 0 draws. Every rank gives it the whole data.
/// All get the same number of samples: a few are repeated if need be, or with `drop_last` left out.
template <size_t Count>
data::DataLoader<Count> shard(const data::DataLoader<Count>& loader) {
  return data::DataLoader<Count>(detail::shard_among_ranks(loader.impl()));
}

/// Replaces each gradient with its mean over the ranks. Call it between `backward` and the optimizer's step.
void average_gradients(const Tensors& parameters);
/// The mean of `x` over the ranks, with no gradient. That of integers is float32.
Tensor average(const Tensor& x);
/// Returns once every rank has called it.
void barrier();

}  // namespace brim::distributed
