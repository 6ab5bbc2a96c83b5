// Trains a small convolutional network on Fashion-MNIST, and exports it for `brim run`.
// If it is stopped, the same command goes on from the last checkpoint. Under `mpirun`, the processes share each batch.
#include <brim/brim.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

using namespace brim;

namespace {

constexpr int epochs = 3;
constexpr int batches_per_checkpoint = 200;

/// A single process needs no MPI.
bool is_parallel() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }
/// One process prints and writes for all.
bool is_first() { return !is_parallel() || distributed::rank() == 0; }

nn::Sequential conv_block(int64_t inputs, int64_t outputs) {
  return nn::Sequential{nn::ReflectionPad2d(1), nn::Conv2d(inputs, outputs, 3), nn::BatchNorm2d(outputs), nn::ReLU(),
                        nn::MaxPool2d(2)};
}

/// (count, 1, 28, 28), from 0 to 1.
Tensor read_images(const std::string& path) { return expand_dims(data::read_idx(path), 1) / 255; }

/// A terminal gets a moving bar, and a log one line per epoch.
void show_progress(int64_t epoch, int64_t done, int64_t total, double loss) {
  const bool on_terminal = !is_parallel() && isatty(STDOUT_FILENO) != 0;  // mpirun always looks like one
  if (!is_first() || (!on_terminal && done < total)) return;
  const std::string bar(30 * done / total, '#');
  std::printf("%sepoch %ld/%d [%-30s] loss %.3f%s", on_terminal ? "\r" : "", epoch, epochs, bar.c_str(), loss,
              done == total ? "\n" : "");
  std::fflush(stdout);
}

void train(const nn::Module& net, const Tensor& images, const Tensor& labels, const std::string& checkpoint) {
  const int processes = is_parallel() ? distributed::world_size() : 1;
  data::DataLoader loader({images, labels}, {.batch_size = 128 / processes, .shuffle = true});
  if (is_parallel()) {
    loader = distributed::shard(loader);
    distributed::broadcast(net);
  }
  const optim::Adam adam(net.parameters(), {.lr = 2e-3});
  const optim::lr_scheduler::CosineAnnealingLR schedule(adam, epochs * loader.size());

  // Forward, backward and both updates become one graph. Without `hybridize` the same code runs eagerly.
  const auto step = hybridize([&](const Tensor& x, const Tensor& y) {
    Tensor loss = nn::cross_entropy(net(x), y);
    loss.backward();
    if (is_parallel()) distributed::average_gradients(net.parameters());
    adam.step();
    adam.zero_grad();
    schedule.step();
    return is_parallel() ? distributed::average(loss) : loss;
  });

  const Buffer batches_done(zeros({}, int64));
  const Buffer total_loss(zeros({}, float64));
  const std::vector<CheckpointEntry> state{{"model", net},     {"optimizer", adam},    {"schedule", schedule},
                                           {"loader", loader}, {"done", batches_done}, {"loss", total_loss}};
  if (std::filesystem::exists(checkpoint)) {
    load_checkpoint(checkpoint, state);
    if (is_first()) std::printf("going on from %s\n", checkpoint.c_str());
  }

  for (int64_t epoch = loader.epoch() + 1; epoch <= epochs; ++epoch) {
    for (const auto& [x, y] : loader) {
      total_loss.assign(total_loss + step(x, y).item<double>());
      batches_done.assign(batches_done + 1);
      const auto done = batches_done.item<int64_t>();
      show_progress(epoch, done, loader.size(), (total_loss / done).item<double>());
      if (is_first() && done % batches_per_checkpoint == 0) save_checkpoint(checkpoint, state);
    }
    batches_done.assign(0);
    total_loss.assign(0);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool names_device = arguments.size() >= 2 && arguments.end()[-2] == "--device";
  const Device device = names_device ? arguments.back() : "cpu";
  if (names_device) arguments.resize(arguments.size() - 2);
  if (arguments.empty() || arguments.size() > 2)
    throw Error("usage: fashion_mnist OUTPUT_DIR [DATA_DIR] [--device cuda]");
  const std::filesystem::path output = arguments[0];
  const std::filesystem::path dataset = arguments.size() > 1 ? arguments[1] : "/usr/share/datasets/fashion-mnist";

  const Tensor test_images = read_images(dataset / "t10k-images-idx3-ubyte.gz");
  std::filesystem::create_directories(output);

  manual_seed(0);
  const nn::Sequential net{conv_block(1, 32), conv_block(32, 64), nn::Flatten(),      nn::Linear(3136, 128),
                           nn::ReLU(),        nn::Dropout(0.25),  nn::Linear(128, 10)};
  net.to(device);
  train(net, read_images(dataset / "train-images-idx3-ubyte.gz").to(device),
        data::read_idx(dataset / "train-labels-idx1-ubyte.gz").to(device), output / "fashion.ckpt");
  if (!is_first()) return 0;
  save_npy(output / "test_images.npy", test_images);
  save_npy(output / "test_labels.npy", data::read_idx(dataset / "t10k-labels-idx1-ubyte.gz"));
  net.export_to(output / "fashion.brim", slice(test_images, 0, 0, 8).to(device),
                {.input_names = {"images"}, .output_names = {"scores"}});
  std::filesystem::remove(output / "fashion.ckpt");
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 1;
}
