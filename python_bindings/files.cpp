// Files of tensors, and images.

#include <list>

#include "bindings.h"
#include "brim/data/idx.h"
#include "brim/data/image.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/plugin.h"
#include "brim/framework/runtime/long_work.h"

namespace brim::python {

template <>
struct Convert<Metadata> {
  static constexpr auto name = const_name("dict[str, str]");
  static Metadata from(nb::handle object) {
    Metadata metadata;
    if (object.is_none()) return metadata;
    if (!nb::isinstance<nb::dict>(object)) wrong_type("a dict", object);
    for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
      metadata[python::from<std::string>(key)] = python::from<std::string>(value);
    }
    return metadata;
  }
  static nb::object to(const Metadata& metadata) {
    nb::dict result;
    for (const auto& [key, value] : metadata) result[nb::cast(key)] = value;
    return result;
  }
};

namespace {

using detail::run_long;

template <auto Read, class... Options>
auto read_file(const Path& path, const Options&... options) {
  nb::module_::import_("os").attr("stat")(nb::steal(PyUnicode_DecodeFSDefault(path.c_str())));  // FileNotFoundError
  decltype(Read(path, options...)) content;
  run_long([&] { content = Read(path, options...); });
  return content;
}

Tensor read_image(const Path& path, std::string mode, std::optional<DType> dtype, bool turns) {
  std::ranges::transform(mode, mode.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto channels =
      parse_choice<data::ImageMode>("mode", mode, {"unchanged", "gray", "gray_alpha", "rgb", "rgb_alpha"});
  return read_file<data::read_image>(path, data::ReadImageOptions{channels, dtype, turns});
}

/// From each path to an iterable of bytes. No file changes until all are written.
void write_files(const nb::dict& contents) {
  std::list<detail::OutputFile> files;
  for (const auto [name, parts] : contents) {
    const Path path = from<Path>(name);
    run_long([&] { files.emplace_back(path); });
    for (const nb::handle part : parts) {
      const auto bytes = nb::cast<nb::bytes>(part);
      const std::string_view view(bytes.c_str(), bytes.size());
      run_long([&] { files.back().write(view); });
    }
    run_long([&] { files.back().finish(); });
  }
  for (detail::OutputFile& file : files) run_long([&] { file.commit(); });
}

}  // namespace

void bind_files(Scopes& scopes) {
  nb::module_& root = scopes.root;
  root.def(
      "save_tensors",
      [](const Path& path, const TensorDict& tensors, const Metadata& metadata) {
        run_long([&] { save_tensors(path, tensors, metadata); });
      },
      "path"_a, "tensors"_a, "metadata"_a = nb::none(),
      "Writes a safetensors file. Whatever goes wrong, an existing file stays whole.");
  root.def(
      "load_tensors", [](const Path& path, bool mmap) { return read_file<load_tensors>(path, LoadOptions{mmap}); },
      "path"_a, nb::kw_only(), "mmap"_a = false,
      "Reads a safetensors, .brim or .npz file, one of `torch.save`, the shards of an index, or a model's folder.\n\n"
      "With `mmap`, large tensors stay in the file, which no other program may then rewrite in place.");
  root.def(
      "load_plugin", [](const Path& path) { load_plugin(path); }, "path"_a,
      "Adds the operators of a shared library, for `invoke` and for model files. Its code runs in this process.");
  root.def("load_metadata", read_file<load_metadata>, "path"_a,
           "The text that a safetensors file holds beside its tensors.");
  root.def(
      "save_npy", [](const Path& path, const Tensor& tensor) { run_long([&] { save_npy(path, tensor); }); }, "path"_a,
      "tensor"_a, "Writes a NumPy file.");
  root.def("load_npy", read_file<load_npy>, "path"_a, "Reads a NumPy file.");
  scopes.detail.def("write_files", write_files);
  scopes.detail.def("read_idx", read_file<data::read_idx>, "path"_a,
                    "Reads an IDX file, the format of MNIST, whether gzipped or plain.");
  scopes.detail.def(
      "read_image", read_image, "path"_a, "mode"_a = "unchanged", nb::kw_only(), "dtype"_a = nb::none(),
      "apply_exif_orientation"_a = true,
      "Reads a PNG or JPEG file as (channels, height, width).\n\n"
      "`mode` may be gray, gray_alpha, rgb or rgb_alpha. The result is uint8, or uint16 for a 16-bit PNG,\n"
      "unless `dtype` asks for one of those or for floats from 0 to 1.");
  scopes.detail.def(
      "write_image",
      [](const Path& path, const Tensor& image, int64_t quality) {
        run_long([&] { data::write_image(path, image, {quality}); });
      },
      "path"_a, "image"_a, nb::kw_only(), "quality"_a = 90,
      "Writes (channels, height, width) or (height, width) as PNG or JPEG, by the path's extension.\n\n"
      "The image is uint8, bool, floating from 0 to 1, or for PNG uint16. On a failure, an existing file stays whole.");
}

}  // namespace brim::python
