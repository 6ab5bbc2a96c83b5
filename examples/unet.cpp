// Trains a small U-Net to take the noise out of the photos in a folder's subfolders, and exports it.
// It stops after EPOCHS of its 30, and the same command with a larger number goes on from there.
#include <brim/brim.h>

#include <cstdio>
#include <filesystem>

using namespace brim;
using namespace optim::lr_scheduler;

namespace {

constexpr int64_t all_epochs = 30;
constexpr int64_t side = 32;
constexpr double noise = 0.1;

nn::Sequential block(int64_t inputs, int64_t outputs) {
  const nn::ConvLayerOptions same{.padding = 1, .padding_mode = PadMode::reflect};
  return nn::Sequential{nn::Conv2d(inputs, outputs, 3, same), nn::ReLU(), nn::Conv2d(outputs, outputs, 3, same),
                        nn::ReLU()};
}

struct UNet : nn::Module {
  nn::Sequential down = add_module("down", block(3, 16));
  nn::Sequential bottom = add_module(
      "bottom", nn::Sequential{nn::MaxPool2d(2), block(16, 32), nn::ConvTranspose2d(32, 16, 2, {.stride = 2})});
  nn::Sequential up = add_module("up", nn::Sequential{block(32, 16), nn::Conv2d(16, 3, 1)});

  Tensor forward(const Tensor& x) const override {
    const Tensor skip = down(x - 0.5);
    return 0.5 + up(concatenate({skip, bottom(skip)}, 1));
  }
};

/// A random square, mirrored half of the time. It runs on the loader's threads, and still repeats after a resume.
Tensor augment(const Tensor& photo) {
  Tensor patch = photo;
  for (const int axis : {1, 2}) {
    const auto start = randint(0, photo.shape()[axis].hint() - side + 1, {}).item<int64_t>();
    patch = slice(patch, axis, start, start + side);
  }
  return (rand({}).item<float>() < 0.5 ? flip(patch, 2) : patch) / 255;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw Error("usage: unet PHOTOS OUTPUT_DIR [EPOCHS]");
  const std::filesystem::path output = argv[2];
  const int64_t epochs = argc == 4 ? std::stoi(argv[3]) : all_epochs;
  std::filesystem::create_directories(output);

  manual_seed(0);
  const data::DataLoader<2> loader(data::ImageFolder(argv[1], augment),
                                   {.batch_size = 8, .shuffle = true, .num_workers = 2});
  const UNet net;
  const optim::AdamW adam(net.parameters(), {.lr = 3e-3});
  const int64_t warm_up = loader.size();
  const SequentialLR schedule(adam,
                              {LinearLR(adam, {.start_factor = 0.1, .total_iters = warm_up}),
                               CosineAnnealingLR(adam, (all_epochs - 1) * loader.size())},
                              {warm_up});
  const auto step = hybridize([&](const Tensor& clean) {
    Tensor loss = nn::mse_loss(net(clean + noise * randn(clean.shape())), clean);
    loss.backward();
    adam.step();
    adam.zero_grad();
    schedule.step();
    return loss;
  });

  const std::vector<CheckpointEntry> state{
      {"model", net}, {"optimizer", adam}, {"schedule", schedule}, {"loader", loader}};
  if (std::filesystem::exists(output / "unet.ckpt")) load_checkpoint(output / "unet.ckpt", state);
  while (loader.epoch() < std::min(epochs, all_epochs)) {
    Tensor total = zeros({});
    for (const auto& [clean, label] : loader) total += step(clean).detach();
    save_checkpoint(output / "unet.ckpt", state);
    std::printf("epoch %ld: %.2f dB\n", loader.epoch(), (-10 * log10(total / loader.size())).item<double>());
  }
  net.export_to(output / "unet.brim", rand({1, 3, side, side}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "unet: %s\n", error.what());
  return 1;
}
