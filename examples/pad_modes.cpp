// Draws one image padded in each mode: the picture in docs/pad.md.
#include <brim/brim.h>

#include <array>
#include <cstdio>

#include <stb_easy_font.h>

using namespace brim;

namespace {

constexpr int side = 80;
constexpr int border = 56;
constexpr int white = 255;

/// A house on a hill under the sun, as (height, width, colour). No mirror or shift maps it to itself.
Tensor scene() {
  const Tensor x = reshape(linspace(0, 1, side), {1, side, 1});
  const Tensor y = reshape(linspace(0, 1, side), {side, 1, 1});
  Tensor image = broadcast_to(tensor({60, 120, 220}) + y * tensor({170, 130, 30}), {side, side, 3});
  const auto paint = [&](const Tensor& shape, const Tensor& colour) { image = where(shape, colour, image); };
  paint(square(x - 0.8) + square(y - 0.2) < 0.016, tensor({255, 215, 60}));
  paint(y > 0.62 + 0.3 * square(x), tensor({110, 190, 80}) - x * tensor({70, 80, 20}));
  paint((abs(x - 0.3) < 0.15) & (abs(y - 0.62) < 0.13), tensor({250, 240, 220}));
  paint((abs(x - 0.3) < y - 0.29) & (y < 0.5), tensor({200, 60, 50}));
  paint((abs(x - 0.36) < 0.04) & (abs(y - 0.67) < 0.08), tensor({90, 55, 40}));
  return image;
}

/// Black on white, for a panel's width.
Tensor caption(std::string text) {
  struct Vertex {
    float x, y, z;
    uint32_t colour;
  };
  constexpr int zoom = 2;
  std::vector<std::array<Vertex, 4>> strokes(500);
  const int room = static_cast<int>(strokes.size() * sizeof(strokes[0]));
  strokes.resize(stb_easy_font_print(0, 3, text.data(), nullptr, strokes.data(), room));
  const auto span = [](float from, float to) { return Slice{int(zoom * from), int(zoom * to)}; };
  Tensor strip = full({14 * zoom, side + 2 * border, 3}, white, float32);
  for (const auto& corners : strokes) {
    index_assign(strip, {span(corners[0].y, corners[2].y), span(corners[0].x, corners[2].x)}, 0);
  }
  return strip;
}

Tensor panel(const Tensor& image, const std::string& name, const PadOptions& options) {
  const Tensor padded = pad(image, {{border, border}, {border, border}, {0, 0}}, options);
  return pad(concatenate({caption(name), padded}), {{4, 4}, {8, 8}, {0, 0}}, {.constant_values = white});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw Error("usage: pad_modes OUTPUT.png");
  const Tensor image = scene();
  const auto in_mode = [&](const char* mode) { return panel(image, mode, {.mode = parse_pad_mode(mode)}); };
  const Tensor grey = panel(image, "constant, 200", {.constant_values = 200});
  const Tensor odd = panel(image, "reflect, odd", {.mode = PadMode::reflect, .reflect_type = ReflectType::odd});
  const Tensor sheet = vstack({hstack({grey, in_mode("edge"), in_mode("linear_ramp"), in_mode("empty")}),
                               hstack({in_mode("reflect"), odd, in_mode("symmetric"), in_mode("wrap")}),
                               hstack({in_mode("maximum"), in_mode("minimum"), in_mode("mean"), in_mode("median")})});
  data::write_image(argv[1], moveaxis(clip(sheet, 0, white), 2, 0).astype(uint8));
} catch (const std::exception& error) {
  std::fprintf(stderr, "pad_modes: %s\n", error.what());
  return 1;
}
