// Prints the share of samples whose highest score is at their label.
#include <brim/brim.h>

#include <cstdio>

using namespace brim;

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: accuracy SCORES.npy LABELS.npy");
  const Tensor scores = load_npy(argv[1]);
  const Tensor labels = load_npy(argv[2]);
  if (scores.ndim() != 2 || labels.sizes() != Ints{scores.size(0)}) {
    throw ValueError("expected (samples, classes) and (samples), but the shapes are " + to_string(scores.shape()) +
                     " and " + to_string(labels.shape()));
  }
  std::printf("accuracy: %.2f%%\n", 100 * mean(argmax(scores, 1) == labels).item<double>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "accuracy: %s\n", error.what());
  return 1;
}
