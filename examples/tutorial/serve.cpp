#include <brim/brim.h>

#include <iostream>

using namespace brim;

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: serve MODEL INPUT.png OUTPUT.png");
  const nn::LoadedModule model = load(argv[1]);
  const Tensor image = data::read_image(argv[2], {.mode = data::ImageMode::rgb, .dtype = float32});
  data::write_image(argv[3], squeeze(model(expand_dims(image, 0)), 0));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
