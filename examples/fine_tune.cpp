// Teaches a ResNet-18 from a PyTorch file the classes of a folder of photos, and exports it.
#include <cstdio>

#include "resnet18.h"

using namespace brim;
using namespace brim::examples;

int main(int argc, char** argv) try {
  if (argc < 4 || argc > 6) throw Error("usage: fine_tune RESNET18.pth PHOTOS MODEL.brim [EPOCHS [SIDE]]");
  const int epochs = argc > 4 ? std::stoi(argv[4]) : 5;
  const int64_t side = argc > 5 ? std::stoi(argv[5]) : 224;

  manual_seed(0);
  const data::ImageFolder photos(argv[2], [=](const Tensor& photo) {
    const Tensor square = resize(expand_dims(photo, 0), {side, side}, {.mode = ResizeMode::linear, .antialias = true});
    return standardized(square[0]);
  });
  const data::DataLoader<2> loader(photos, {.batch_size = 16, .shuffle = true, .num_workers = 2});

  ResNet18 net;
  net.load_state_dict(load_tensors(argv[1]));
  net.fc = nn::Linear(512, std::ssize(photos.classes()));
  // The early layers, and all the norms' statistics, stay as they were learnt.
  net.eval();
  net.requires_grad_(false);
  net.layer4.requires_grad_(true);
  net.fc.requires_grad_(true);
  const optim::Adam body(net.layer4.parameters(), {.lr = 1e-4});
  const optim::Adam head(net.fc.parameters(), {.lr = 3e-3});

  const auto step = hybridize([&](const Tensor& images, const Tensor& labels) {
    net.zero_grad();
    Tensor loss = nn::cross_entropy(net(images), labels);
    loss.backward();
    body.step();
    head.step();
    return loss;
  });
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    Tensor total = zeros({});
    for (const auto& [images, labels] : loader) total += step(images, labels).detach();
    std::printf("epoch %d: loss %.4f\n", epoch, (total / loader.size()).item<double>());
  }
  net.export_to(argv[3], rand({1, 3, side, side}), {.input_names = {"images"}, .output_names = {"scores"}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "fine_tune: %s\n", error.what());
  return 1;
}
