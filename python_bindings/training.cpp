// Optimizers, schedules, initialisation, clipping, batches, checkpoints, and training on several processes.

#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"
#include "brim/checkpoint/checkpoint.h"
#include "brim/data/data_loader.h"
#include "brim/distributed/distributed.h"
#include "brim/nn/clip_grad.h"
#include "brim/nn/init.h"
#include "brim/ops/creation.h"
#include "brim/ops/shape/sizes.h"
#include "brim/optim/averaged_model.h"
#include "brim/optim/grad_scaler.h"
#include "brim/optim/lr_scheduler.h"
#include "fields.h"
#include "module.h"
#include "updates.h"

namespace brim::python {
namespace {

using optim::Optimizer;
using optim::lr_scheduler::LRScheduler;

struct RateOption {
  double lr = 0;

  bool operator==(const RateOption&) const = default;
};

/// The groups and the rates of an optimizer that is written in Python.
class PythonOptimizer : public optim::OptimizerWith<RateOption> {
 public:
  PythonOptimizer(const Tensors& parameters, double lr) : OptimizerWith("Optimizer") {
    add_param_group(parameters, {lr});
  }

 private:
  void validate(const RateOption& /*options*/) const override {}
  void add_cells(size_t /*group*/, const RateOption& /*options*/) const override {}
  Tensor update(const Slot& /*slot*/, const Tensor& value, const Tensor& /*gradient*/) const override { return value; }
};

/// A schedule that is written in Python. `rate` takes the group, its rate, and the epoch.
class PythonSchedule : public LRScheduler {
 public:
  PythonSchedule(const Optimizer& optimizer, nb::callable rate) : LRScheduler(optimizer), rate_(std::move(rate)) {}
  using LRScheduler::start;

 private:
  Tensor next_lr(const Step& at) const override {
    check(detail::is_constant(at.epoch),
          "a schedule with a get_lr of its own must step outside the hybridized function");
    return full({}, from<double>(rate_(at.group, at.lr.item<double>(), at.epoch.item<int64_t>())), float64);
  }
  Tensor first_lr(const Step& at) const override { return next_lr(at); }

  nb::callable rate_;
};

void bind_scaler(nb::module_& scope) {
  using optim::GradScaler;
  const auto of = [](const Native& native) -> const GradScaler& {
    return dynamic_cast<const GradScaler&>(*native.module);
  };
  scope.def("grad_scaler", [](double scale, double growth, double backoff, int64_t interval, bool enabled) {
    return Native(GradScaler({scale, growth, backoff, interval, enabled}));
  });
  scope.def("scale_loss", [=](const Native& scaler, const Tensor& loss) { return of(scaler).scale(loss); });
  scope.def("unscale", [=](const Native& scaler, const Tensors& parameters) { of(scaler).unscale_(parameters); });
  scope.def("scaled_step", [=](const Native& scaler, const Tensors& parameters, const nb::callable& step) {
    of(scaler).step(parameters, [&] { step(); });
  });
  scope.def("update_scale", [=](const Native& scaler) { of(scaler).update(); });
  scope.def("get_scale", [=](const Native& scaler) { return of(scaler).get_scale(); });
}

void bind_optimizers(nb::module_& scope) {
  const auto setting = [](const nb::dict& values) {
    return [&values](const detail::Fields& fields) { set_fields(fields, values); };
  };
  nb::class_<Optimizer>(scope, "Optimizer")
      .def_static("holding",
                  [](const Tensors& cells, double lr) -> std::shared_ptr<Optimizer> {
                    return std::make_shared<PythonOptimizer>(cells, lr);
                  })
      .def("step", [](const Optimizer& self) { self.step(); })
      .def("step_with",
           [](const Optimizer& self, const nb::callable& closure) {
             self.step([&] {
               const nb::object loss = closure();
               return tensor_in(loss) != nullptr ? from<Tensor>(loss)
                      : is_number(loss)          ? full({}, from<double>(loss), float64)
                                                 : Tensor();
             });
           })
      .def("scheduled_momentum",
           [](const Optimizer& self, size_t group) -> std::optional<Tensor> { return self.scheduled_momentum(group); })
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
      .def_static("calling",
                  [](const Optimizer& optimizer, const nb::callable& rate) -> std::shared_ptr<LRScheduler> {
                    return std::make_shared<PythonSchedule>(optimizer, rate);
                  })
      .def("start", [](const LRScheduler& self) { dynamic_cast<const PythonSchedule&>(self).start(); })
      .def(
          "step",
          [](const LRScheduler& self, const std::optional<Operand>& value) { value ? self.step(*value) : self.step(); },
          "value"_a.none())
      .def("state_dict", &LRScheduler::state_dict)
      .def("load_state_dict", &LRScheduler::load_state_dict);

  scope.def(
      "update_average",
      [](const Native& average, const Native& model, const Tensor& count, std::optional<double> decay,
         bool use_buffers) { detail::update_average(*average.module, *model.module, count, {decay, use_buffers}); },
      "average"_a, "model"_a, "count"_a, "decay"_a.none(), "use_buffers"_a);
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
  scope.def("trunc_normal_", trunc_normal_).def("orthogonal_", orthogonal_);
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
  if (!nb::isinstance<nb::tuple>(object)) return {name, from<Tensor>(object)};
  const auto prepare = [object](const std::string& text, const TensorDict& tensors) {
    return [restore = nb::object(object[3](text, tensors))] { restore(); };
  };
  return {name, detail::ForeignState{from<std::string>(object[0]), from<std::string>(object[1]),
                                     from<TensorDict>(object[2]), prepare}};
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

void bind_batches(nb::module_& scope) {
  using detail::Batches;
  nb::class_<Batches::Pass>(scope, "Pass")
      .def_ro("first_batch", &Batches::Pass::first_batch)
      .def_prop_ro("seed", [](const Batches::Pass& self) { return self.seed.item<int64_t>(); });
  nb::class_<Batches>(scope, "Batches")
      .def("__init__", [](Batches* self, Tensors tensors, int64_t batch_size, bool shuffle,
                          bool drop_last) { new (self) Batches(std::move(tensors), {batch_size, shuffle, drop_last}); })
      .def_static("lazy",
                  [](int64_t samples, int64_t batch_size, bool shuffle, bool drop_last, int64_t workers) {
                    return Batches(nullptr, samples, {batch_size, shuffle, drop_last, workers});
                  })
      .def_static("with_sample",
                  [](int64_t seed, int64_t sample, const nb::callable& make) {
                    nb::object result;
                    Batches::with_sample(seed, sample, [&] { result = make(); });
                    return nb::borrow<nb::typed<nb::object, nb::any>>(result);
                  })
      .def("size", &Batches::size)
      .def("epoch", [](const Batches& self) { return self.position().epoch; })
      .def("interrupted", &Batches::interrupted)
      .def("begin", &Batches::begin)
      .def("batch", &Batches::batch)
      .def("samples_of", &Batches::samples_of)
      .def("note_taken", &Batches::note_taken)
      .def("reach", &Batches::reach);

  scope.def("stack_padded", [](const Tensors& parts, const std::string& mode, const Scalar& value) {
    return data::PadCollate{parse_pad_mode(mode), value}.stack(parts);
  });
  scope.def("stack_equal", [](const Tensors& parts) {
    std::vector<Tensors> samples;
    for (const Tensor& part : parts) samples.push_back({part});
    return data::default_collate(samples)[0];
  });
  // As bytes, since a file's name need not be UTF-8.
  scope.def("list_images", [](const Path& root) {
    const data::ImageFolder folder(root);
    nb::list classes;
    nb::list samples;
    for (const std::string& name : folder.classes()) classes.append(nb::bytes(name.c_str()));
    for (const auto& [path, label] : folder.samples()) samples.append(nb::make_tuple(nb::bytes(path.c_str()), label));
    return nb::make_tuple(classes, samples);
  });
}

}  // namespace

void bind_training(Scopes& scopes) {
  nb::module_& scope = scopes.detail;
  bind_optimizers(scope);
  bind_scaler(scope);
  bind_batches(scope);
  bind_init(scope);
  bind_distributed(scope);
  scope.def("save_checkpoint", use_checkpoint<save_checkpoint>).def("load_checkpoint", use_checkpoint<load_checkpoint>);
  scope.def("clip_grad_norm_", nn::clip_grad_norm_).def("clip_grad_value_", nn::clip_grad_value_);
}

}  // namespace brim::python
