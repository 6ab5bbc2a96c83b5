#pragma once

#include <string>
#include <variant>
#include <vector>

#include "brim/data/data_loader.h"
#include "brim/nn/module.h"
#include "brim/optim/lr_scheduler.h"

namespace brim::detail {

/// State that only its owner can read, such as that of a class written in Python.
struct ForeignState {
  std::string kind;
  std::string text;
  TensorDict tensors;
  /// Checks what a file holds, and returns what puts it in place.
  std::function<std::function<void()>(const std::string& text, const TensorDict& tensors)> prepare;
};

using Stateful = std::variant<const nn::Module*, const optim::Optimizer*, const optim::lr_scheduler::LRScheduler*,
                              Batches, Tensor, ForeignState>;

}  // namespace brim::detail

namespace brim {

/// An object with its name in a checkpoint. It refers to the object, which must outlive it.
class CheckpointEntry {
 public:
  CheckpointEntry(std::string name, const nn::Module& module) : name_(std::move(name)), object_(&module) {}
  CheckpointEntry(std::string name, const optim::Optimizer& optimizer) : name_(std::move(name)), object_(&optimizer) {}
  CheckpointEntry(std::string name, const optim::lr_scheduler::LRScheduler& schedule)
      : name_(std::move(name)), object_(&schedule) {}
  template <size_t Count>
  CheckpointEntry(std::string name, const data::DataLoader<Count>& loader)
      : name_(std::move(name)), object_(loader.impl()) {}
  /// A Parameter or Buffer, for any other state.
  CheckpointEntry(std::string name, const Tensor& cell) : name_(std::move(name)), object_(cell) {}
  CheckpointEntry(std::string name, detail::ForeignState state) : name_(std::move(name)), object_(std::move(state)) {}

  const std::string& name() const { return name_; }
  const detail::Stateful& impl() const { return object_; }

 private:
  std::string name_;
  detail::Stateful object_;
};

/// Writes the objects' state and the random state to one file, which stays as it was unless all goes well:
///
///     save_checkpoint("run.ckpt", {{"model", net}, {"optimizer", adam}, {"loader", loader}});
void save_checkpoint(const std::string& path, const std::vector<CheckpointEntry>& objects);
/// Restores the random state and these objects, which may be fewer than the file holds, or throws and changes nothing.
void load_checkpoint(const std::string& path, const std::vector<CheckpointEntry>& objects);

}  // namespace brim
