// Classifies a photo with ResNet-18, from published weights such as timm/resnet18.a1_in1k.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "resnet18.h"

using namespace brim;
using namespace brim::examples;

namespace {

/// What timm does for these weights: the shorter side becomes 235, and the middle 224 x 224 is kept.
Tensor preprocess(const Tensor& photo) {
  constexpr int64_t shorter = 235;
  constexpr int64_t side = 224;
  const int64_t least = std::min(photo.size(1), photo.size(2));
  Tensor x = resize(expand_dims(photo, 0), {photo.size(1) * shorter / least, photo.size(2) * shorter / least},
                    {.mode = ResizeMode::cubic, .antialias = true});
  for (const int axis : {2, 3}) {
    const int64_t margin = std::lrint(static_cast<double>(x.size(axis) - side) / 2);
    x = slice(x, axis, margin, margin + side);
  }
  return standardized(x);
}

/// A path as it is, or else the file that Hugging Face's `hf` command fetches for that name.
std::string find_weights(const std::string& model) {
  if (std::filesystem::exists(model)) return model;
  setenv("MODEL", model.c_str(), 1);  // so that the shell takes none of it as syntax
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed
  FILE* output = popen("hf download --quiet -- \"$MODEL\" model.safetensors", "r");
  char path[4096];
  const bool has_path = output != nullptr && std::fscanf(output, "%4095[^\n]", path) == 1;
  if (output == nullptr || pclose(output) != 0 || !has_path) {
    throw Error(model + " is no file or folder, and `hf download` (pip install huggingface_hub) did not fetch it");
  }
  return path;
}

std::vector<std::string> read_labels(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  if (labels.size() != 1000) throw Error(path + " must be a file with a line for each of the 1000 classes");
  return labels;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 5) throw Error("usage: classify_photo NAME_OR_FOLDER PHOTO [LABELS.txt [SCORES.npy]]");
  const Tensor photo = data::read_image(argv[2], {.mode = data::ImageMode::rgb, .dtype = uint8});
  const std::vector<std::string> labels = argc > 3 ? read_labels(argv[3]) : std::vector<std::string>(1000);

  const ResNet18 net;
  net.load_state_dict(load_tensors(find_weights(argv[1])));
  net.eval();
  net.hybridize();
  const auto inference = no_grad();
  const Tensor scores = net(preprocess(photo))[0];

  const auto [chances, classes] = topk(softmax(scores), 5);
  for (int i = 0; i < 5; ++i) {
    const int found = classes[i].item<int>();
    std::printf("%5.1f%%  class %3d  %s\n", 100 * chances[i].item<double>(), found, labels[found].c_str());
  }
  if (argc > 4) save_npy(argv[4], scores);
} catch (const std::exception& error) {
  std::fprintf(stderr, "classify_photo: %s\n", error.what());
  return 1;
}
