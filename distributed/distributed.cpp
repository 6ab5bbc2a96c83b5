#include "brim/distributed/distributed.h"

#include "brim/distributed/exchange.h"
#include "brim/distributed/job.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"

namespace brim {

using detail::exchange;
using detail::Outcome;

detail::Batches detail::shard_among_ranks(const Batches& loader) {
  check(loader.shard().common_order == nullptr, "shard: the loader is a shard already");
  const auto [batch_size, shuffle, drop_last, num_workers, collate_fn] = loader.options();
  meet(text("shard\n{} samples\nbatch_size {}\nshuffle {}\ndrop_last {}", loader.samples(), batch_size, shuffle,
            drop_last));
  const auto order_of_first = [](const Tensor& drawn) {
    return exchange("the start of a shuffled pass", Outcome::first, {{"an order", drawn}})[0];
  };
  return loader.sharded({job().rank(), job().size(), order_of_first});
}

bool distributed::is_available() { return detail::why_no_mpi().empty(); }
int distributed::rank() { return detail::job().rank(); }
int distributed::world_size() { return detail::job().size(); }

void distributed::broadcast(const nn::Module& module) {
  const auto scope = no_grad();
  nn::Named<Tensor> cells;
  for (const auto& [name, cell] : module.named_parameters()) cells.emplace_back(text("'{}'", name), cell);
  for (const auto& [name, cell] : module.named_buffers()) cells.emplace_back(text("'{}'", name), cell);
  const Tensors values = exchange("broadcast", Outcome::first, cells);
  for (size_t i = 0; i < cells.size(); ++i) cells[i].second.assign(values[i]);
}

void distributed::average_gradients(const Tensors& parameters) {
  const auto scope = no_grad();
  Tensors owners;
  nn::Named<Tensor> gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    check(parameters[i].defined() && parameters[i].is_cell(),
          "average_gradients: item {} is a plain value; pass the parameters, not their gradients", i);
    const Tensor gradient = parameters[i].grad();
    if (!gradient.defined()) continue;
    owners.push_back(parameters[i]);
    gradients.emplace_back(text("a gradient for parameter {}", i), gradient);
  }
  const Tensors means = exchange("average_gradients", Outcome::mean, gradients);
  for (size_t i = 0; i < owners.size(); ++i) owners[i].set_grad(means[i]);
}

Tensor distributed::average(const Tensor& x) {
  return exchange("average", Outcome::mean, {{"a tensor", is_inexact(x.dtype()) ? x : x.astype(float32)}})[0];
}

void distributed::barrier() { detail::meet("barrier"); }

}  // namespace brim
