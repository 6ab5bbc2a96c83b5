// Optimizers, schedules, initialisation, clipping, batches, checkpoints, and training on several processes.

#include "bindings.h"
#include "brim/checkpoint/checkpoint.h"
#include "brim/data/data_loader.h"
#include "brim/distributed/distributed.h"
#include "brim/nn/clip_grad.h"
#include "brim/nn/init.h"
#include "brim/optim/lr_scheduler.h"
#include "fields.h"
#include "module.h"
#include "updates.h"

namespace brim::python {
namespace {

using optim::Optimizer;
using optim::lr_scheduler::LRScheduler;

void bind_optimizers(nb::module_& scope) {
  const auto setting = [](const nb::dict& values) {
    return [&values](const detail::Fields& fields) { set_fields(fields, values); };
  };
  nb::class_<Optimizer>(scope, "Optimizer")
      .def("step", &Optimizer::step)
      .def("zero_grad", &Optimizer::zero_grad)
      .def("lr", [](const Optimizer& self, size_t group) -> Tensor { return self.lr(group); })
      .def("options",
           [](const Optimizer& self, size_t group) {
             nb::dict values;
             self.read_options(group, [&](const detail::Fields& fields) { values = fields_as_dict(fields); });
             return values;
           })
      .def("set_options", [=](const Optimizer& self, size_t group,
                              const nb::dict& values) { self.edit_options(group, setting(values))(); })
      .def("add_param_group", [=](const Optimizer& self, const Tensors& cells,
                                  const nb::dict& values) { self.add_edited_group(cells, setting(values)); })
      .def("state_dict", [](const Optimizer& self) { return snapshots_of(self.named_state()); })
      .def("load_state_dict", &Optimizer::load_state_dict);

  nb::class_<LRScheduler>(scope, "LRScheduler")
      .def("step", &LRScheduler::step)
      .def("state_dict", &LRScheduler::state_dict)
      .def("load_state_dict", &LRScheduler::load_state_dict);
}

nn::init::Nonlinearity parse_nonlinearity(const std::string& name) {
  if (name.starts_with("conv")) return nn::init::Nonlinearity::linear;
  return parse_choice<nn::init::Nonlinearity>("nonlinearity", name,
                                              {"linear", "sigmoid", "tanh", "relu", "leaky_relu", "selu"});
}

void bind_init(nb::module_& scope) {
  using namespace nn::init;
  scope.def("calculate_gain",
            [](const std::string& name, double param) { return calculate_gain(parse_nonlinearity(name), param); });
  scope.def("constant_", constant_).def("uniform_", uniform_).def("normal_", normal_);
  scope.def("xavier_uniform_", xavier_uniform_).def("xavier_normal_", xavier_normal_);
  for (const auto& [name, fill] :
       {std::pair{"kaiming_uniform_", &kaiming_uniform_}, {"kaiming_normal_", &kaiming_normal_}}) {
    scope.def(
        name, [fill = fill](const Tensor& cell, double a, const std::string& mode, const std::string& nonlinearity) {
          fill(cell, {a, parse_choice<FanMode>("mode", mode, {"fan_in", "fan_out"}), parse_nonlinearity(nonlinearity)});
        });
  }
}

CheckpointEntry checkpoint_entry(const std::string& name, nb::handle object) {
  if (nb::isinstance<Native>(object)) return {name, *nb::cast<const Native&>(object).module};
  if (nb::isinstance<Optimizer>(object)) return {name, nb::cast<const Optimizer&>(object)};
  if (nb::isinstance<LRScheduler>(object)) return {name, nb::cast<const LRScheduler&>(object)};
  if (nb::isinstance<detail::Batches>(object))
    return {name, data::DataLoader<1>(nb::cast<const detail::Batches&>(object))};
  return {name, from<Tensor>(object)};
}

template <auto Use>
void use_checkpoint(const Path& path, const nb::dict& objects) {
  std::vector<CheckpointEntry> entries;
  for (const auto [name, object] : objects) entries.push_back(checkpoint_entry(from<std::string>(name), object));
  Use(path, entries);
}

void bind_distributed(nb::module_& scope) {
  using namespace distributed;
  scope.def("has_mpi", is_available).def("shard", detail::shard_among_ranks);
  scope.def("broadcast", [](const Native& native) { broadcast(*native.module); });
  scope.def("average_gradients", average_gradients);
  scope.def("rank", rank, "This process's number, from 0.");
  scope.def("world_size", world_size, "The number of processes.");
  scope.def("average", average, "x"_a,
            "The mean of `x` over the ranks, with no gradient. That of integers is float32.");
  scope.def("barrier", barrier, "Returns once every rank has called it.");
}

}  // namespace

void bind_training(Scopes& scopes) {
  nb::module_& scope = scopes.detail;
  bind_optimizers(scope);
  bind_init(scope);
  bind_distributed(scope);
  scope.def("save_checkpoint", use_checkpoint<save_checkpoint>).def("load_checkpoint", use_checkpoint<load_checkpoint>);
  scope.def("clip_grad_norm_", nn::clip_grad_norm_).def("clip_grad_value_", nn::clip_grad_value_);
  nb::class_<detail::Batches::Pass>(scope, "Pass").def_ro("first_batch", &detail::Batches::Pass::first_batch);
  nb::class_<detail::Batches>(scope, "Batches")
      .def("__init__",
           [](detail::Batches* self, Tensors tensors, int64_t batch_size, bool shuffle, bool drop_last) {
             new (self) detail::Batches(std::move(tensors), {batch_size, shuffle, drop_last});
           })
      .def("size", &detail::Batches::size)
      .def("epoch", [](const detail::Batches& self) { return self.position().epoch; })
      .def("interrupted", &detail::Batches::interrupted)
      .def("begin", &detail::Batches::begin)
      .def("batch", &detail::Batches::batch)
      .def("reach", &detail::Batches::reach);
}

}  // namespace brim::python
