#include <brim/framework/io/output_file.h>

#include "testing.h"

namespace brim::testing {
namespace {

// Python wrote the file, and its tests read the same bytes that C++ writes here.
TEST(Checkpoint, ReadsAndWritesFormatVersion1) {
  const nn::Linear net(2, 1);
  const optim::AdamW adamw(net.parameters());
  const optim::lr_scheduler::ExponentialLR schedule(adamw, 0.5);
  const data::DataLoader loader({arange(6)}, {.batch_size = 2, .shuffle = true});
  const Buffer grid(zeros({3, 2}, int64));
  const std::vector<CheckpointEntry> state{
      {"model", net}, {"optimizer", adamw}, {"schedule", schedule}, {"loader", loader}, {"grid", grid}};
  const std::string golden = data_file("checkpoint-1.ckpt");
  load_checkpoint(golden, state);

  // Adam's first step moves each weight by the rate, against its gradient.
  EXPECT_TRUE(close(net.weight(), tensor({{0.5, 2.5}}), 1e-6));
  EXPECT_TRUE(close(net.weight().grad(), tensor({{2, -4}}), 0));
  EXPECT_TRUE(close(adamw.state_dict().at("state.0.exp_avg_sq"), tensor({{1, 4}}), 0));
  EXPECT_EQ(adamw.options(), (optim::AdamOptions{0.25, {0.5, 0.75}, 0, 0, false, false, true}));
  EXPECT_EQ(schedule.state_dict().at("last_epoch").item<int>(), 1);
  EXPECT_TRUE(same(grid, tensor({{0, 3}, {1, 4}, {2, 5}})));
  EXPECT_EQ(loader.epoch(), 1);

  const TemporaryFolder folder;
  save_checkpoint(folder / "again", state);
  EXPECT_EQ(read_file(folder / "again"), read_file(golden));

  Tensors rest;
  for (auto [batch] : loader) rest.push_back(batch);
  EXPECT_TRUE(same(concatenate(rest), slice(load_tensors(golden).at("loader.order"), 0, 2)));
  EXPECT_EQ(loader.epoch(), 2);
}

TEST(Checkpoint, ResumesAfterEveryBatchWithTheSameBits) {
  const TemporaryFolder folder;
  const nn::Sequential net{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.25), nn::Linear(4, 1)};
  const optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.9});
  const optim::lr_scheduler::ExponentialLR schedule(sgd, 0.5);
  const data::DataLoader loader({randn({11, 3}), randn({11, 1})}, {.batch_size = 4, .shuffle = true});
  const std::vector<CheckpointEntry> state{
      {"model", net}, {"optimizer", sgd}, {"schedule", schedule}, {"loader", loader}};
  const auto step = hybridize([&](const Tensor& x, const Tensor& y) {
    sgd.zero_grad();
    nn::mse_loss(net(x), y).backward();
    sgd.step();
    return y;
  });
  const auto train = [&](const std::function<void()>& after_step) {
    while (loader.epoch() < 2) {
      for (auto [x, y] : loader) {
        step(x, y);
        after_step();
      }
      schedule.step();
    }
    save_checkpoint(folder / "end", state);
    return read_file(folder / "end");
  };

  int saved = 0;
  const std::string unbroken = train([&] { save_checkpoint(folder / std::to_string(saved++), state); });
  ASSERT_EQ(saved, 6);
  for (int i = 0; i < saved; ++i) {
    load_checkpoint(folder / std::to_string(i), state);
    int steps = 0;
    EXPECT_TRUE(train([&] { ++steps; }) == unbroken) << "after batch " << i;
    EXPECT_EQ(steps, saved - i - 1);
  }
}

TEST(Checkpoint, HoldsAPassThatAnExceptionInterruptsAndNotOneThatWasLeft) {
  const TemporaryFolder folder;
  const data::DataLoader loader({arange(5)});
  const auto resumed = [&] {
    const data::DataLoader fresh({arange(5)});
    load_checkpoint(folder / "run", {{"loader", fresh}});
    return std::pair(fresh.epoch(), (*fresh.begin())[0].item<int64_t>());
  };
  for (auto [x] : loader) {
    if (x.item<int>() == 2) break;
  }
  save_checkpoint(folder / "run", {{"loader", loader}});
  EXPECT_EQ(resumed(), (std::pair<int64_t, int64_t>(1, 0)));
  try {
    for (auto [x] : loader) {
      if (x.item<int>() == 2) throw Error("interrupted");
    }
  } catch (const Error&) {
    save_checkpoint(folder / "run", {{"loader", loader}});
  }
  EXPECT_EQ(resumed(), (std::pair<int64_t, int64_t>(1, 3)));
}

TEST(Checkpoint, AFullDiskLeavesTheOldFile) {
  const TemporaryFolder folder;
  const Buffer cell(ones({1000}));
  save_checkpoint(folder / "run", {{"cell", cell}});
  cell.assign(2);
  const FileSizeLimit limit(1000);
  EXPECT_TRUE(fails_with("cannot write", [&] { save_checkpoint(folder / "run", {{"cell", cell}}); }));
  load_checkpoint(folder / "run", {{"cell", cell}});
  EXPECT_TRUE(same(cell, ones({1000})));
  EXPECT_EQ(folder.names(), std::vector<std::string>{"run"});
}

TEST(Checkpoint, RemovesOnlyTheTemporaryFilesOfDeadWriters) {
  const TemporaryFolder folder;
  write_file(folder / ".brim-0123abcd.tmp", "abandoned");
  write_file(folder / "notes.tmp", "mine");
  detail::OutputFile live(folder / "other");
  live.write("under way");
  save_checkpoint(folder / "run", {});
  live.commit();
  EXPECT_EQ(folder.names(), (std::vector<std::string>{"notes.tmp", "other", "run"}));
}

TEST(Checkpoint, RefusesNamesThatWouldCollide) {
  const TemporaryFolder folder;
  const Buffer cell(ones({}));
  EXPECT_TRUE(fails_with("'a' is given twice", [&] { save_checkpoint(folder / "run", {{"a", cell}, {"a", cell}}); }));
  for (const char* name : {"", "brim", "a.b"}) {
    EXPECT_TRUE(fails_with("must not be empty", [&] { save_checkpoint(folder / "run", {{name, cell}}); }));
  }
  EXPECT_TRUE(folder.names().empty());
}

struct SignOptions {
  double lr = 1;
  int64_t repeats = 1;

  bool operator==(const SignOptions&) const = default;
};

struct SignDescent : optim::OptimizerWith<SignOptions> {
  SignDescent(const Tensors& parameters, const SignOptions& options) : OptimizerWith("SignDescent") {
    add_param_group(parameters, options);
  }
  void validate(const SignOptions& /*options*/) const final {}
  void add_cells(size_t /*group*/, const SignOptions& /*options*/) const final {}
  Tensor update(const Slot& slot, const Tensor& value, const Tensor& gradient) const final {
    return value - sign(gradient) * lr(slot.group) * fixed_options(slot.group).repeats;
  }
};

TEST(Checkpoint, HoldsTheOptionsOfAnyOptimizer) {
  const TemporaryFolder folder;
  const Parameter weight(zeros({1}));
  save_checkpoint(folder / "run", {{"optimizer", SignDescent({weight}, {.lr = 0.5, .repeats = 3})}});
  const SignDescent resumed({weight}, {});
  load_checkpoint(folder / "run", {{"optimizer", resumed}});
  weight.set_grad(ones({1}));
  resumed.step();
  EXPECT_EQ(weight.item<float>(), -1.5);
}

}  // namespace
}  // namespace brim::testing
