#include "brim/data/image.h"

#include <algorithm>
#include <filesystem>

#include "brim/data/image_codec.h"
#include "brim/framework/io/file.h"
#include "brim/framework/io/output_file.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/reduce.h"
#include "brim/ops/shape.h"

namespace brim::data {
namespace {

constexpr int64_t largest_file = (int64_t{1} << 31U) - 1;

double white_of(DType dtype) { return dtype == uint8 ? 255 : dtype == uint16 ? 65535 : 1; }

/// The same brightness in another dtype.
Tensor rescaled(const Tensor& image, DType dtype) {
  if (image.dtype() == dtype) return image;
  const Tensor share = image.astype(dtype == float64 ? float64 : float32) / white_of(image.dtype());
  return (is_floating(dtype) ? share : round(clip(share, 0, 1) * white_of(dtype))).astype(dtype);
}

detail::Decoded decode(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return detail::decode_png(bytes);
  check(bytes.starts_with("\xFF\xD8"), "is not a PNG or JPEG file, whatever its name says; convert it to one");
  return detail::decode_jpeg(bytes);
}

/// The luma of BT.601, in the 16-bit fixed point that libjpeg and Pillow use.
Tensor gray_of(const Tensor& rgb) {
  const auto plane = [&](int64_t index) { return slice(rgb, 2, index, index + 1).astype(uint32); };
  return right_shift(plane(0) * 19595 + plane(1) * 38470 + plane(2) * 7471 + 32768, 16).astype(rgb.dtype());
}

/// Of (height, width, channels).
Tensor in_mode(const Tensor& pixels, ImageMode mode) {
  const int64_t stored = pixels.sizes()[2];
  const auto wanted = static_cast<int64_t>(mode);
  if (mode == ImageMode::unchanged || wanted == stored) return pixels;
  Tensors parts{slice(pixels, 2, 0, stored < 3 ? 1 : 3)};
  if (stored >= 3 && wanted < 3) parts = {gray_of(pixels)};
  if (stored < 3 && wanted >= 3) parts = Tensors(3, parts[0]);
  if (wanted % 2 == 0) {
    const Tensor last = slice(pixels, 2, stored - 1);
    parts.push_back(stored % 2 == 0 ? last : full_like(last, white_of(pixels.dtype())));
  }
  return concatenate(parts, 2);
}

/// EXIF numbers the eight ways in which the stored rows and columns can lie.
Tensor upright(Tensor image, int orientation) {
  if (orientation > 4) image = swapaxes(image, 1, 2);
  if (orientation % 4 >= 2) image = flip(image, 2);
  return orientation % 4 == 3 || orientation % 4 == 0 ? flip(image, 1) : image;
}

bool names_png(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  check(extension == ".png" || extension == ".jpg" || extension == ".jpeg",
        "write_image: the name '{}' must end in .png, .jpg or .jpeg", path);
  return extension == ".png";
}

}  // namespace

Tensor read_image(const std::string& path, const ReadImageOptions& options) {
  const DType dtype = options.dtype.value_or(uint8);
  check<TypeError>(dtype == uint8 || dtype == uint16 || is_floating(dtype),
                   "read_image: dtype {} must be uint8, uint16 or floating", dtype);
  const detail::InputFile file(path);
  file.require(file.size() <= largest_file, "its {} bytes are past the limit of {} for an image", file.size(),
               largest_file);
  const std::string bytes = file.read_text(0, file.size(), "the image");
  Tensor image;
  try {
    const auto [pixels, exif] = decode(bytes);
    image = transpose(in_mode(pixels, options.mode), {2, 0, 1});
    if (options.apply_exif_orientation) image = upright(image, detail::exif_orientation(exif));
  } catch (const ValueError& error) {
    file.require(false, "{}", error.what());
  }
  return options.dtype ? rescaled(image, dtype) : image;
}

void write_image(const std::string& path, const Tensor& image, const WriteImageOptions& options) {
  const bool is_png = names_png(path);
  const Tensor planes = image.ndim() == 2 ? expand_dims(image.detach(), 0) : image.detach();
  const Ints& sizes = planes.sizes();
  check(
      sizes.size() == 3 && sizes[0] <= 4 && planes.numel() > 0,
      "write_image: the image has shape {}, and must be (channels, height, width) with 1 to 4 channels and some pixels",
      image.sizes());
  check(sizes[1] * sizes[2] <= max_image_pixels, "write_image: {} x {} pixels are past the limit of {}", sizes[2],
        sizes[1], max_image_pixels);
  const DType dtype = image.dtype();
  check<TypeError>(dtype == uint8 || dtype == bool_ || is_floating(dtype) || (is_png && dtype == uint16),
                   "write_image: the image is {}, and must be uint8, bool, floating, or for PNG uint16", dtype);
  check(!is_floating(dtype) || !any(isnan(planes)).item<bool>(), "write_image: the image holds NaN");
  check(options.quality >= 1 && options.quality <= 100, "write_image: quality {} must lie between 1 and 100",
        options.quality);
  check(is_png || sizes[0] % 2 == 1, "write_image: JPEG has no alpha channel; drop it, or write a PNG");
  constexpr int64_t longest = 65500;
  check(is_png || std::max(sizes[1], sizes[2]) <= longest,
        "write_image: {} x {} pixels have a side past the limit of {} for JPEG", sizes[2], sizes[1], longest);

  const DType depth = dtype == uint16 ? uint16 : uint8;
  const Tensor pixels = transpose(rescaled(planes, depth), {1, 2, 0}).readable(depth);
  detail::OutputFile file(path);
  file.write(is_png ? detail::encode_png(pixels) : detail::encode_jpeg(pixels, static_cast<int>(options.quality)));
  file.commit();
}

}  // namespace brim::data

namespace brim::detail {

void check_image_size(int64_t width, int64_t height) {
  check(width * height <= data::max_image_pixels, "its {} x {} pixels are past the limit of {}", width, height,
        data::max_image_pixels);
}

}  // namespace brim::detail
