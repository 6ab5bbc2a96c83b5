#include "brim/data/idx.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <optional>

#include "brim/framework/io/file.h"
#include "brim/framework/tensor_impl.h"

namespace brim::data {
namespace {

/// The content of a file that may be gzipped.
class Stream {
 public:
  explicit Stream(const std::string& path) : file_(path), stream_(gzopen(path.c_str(), "rbe"), &gzclose) {
    file_.require(stream_ != nullptr, "zlib cannot open the file");
  }

  const detail::InputFile& file() const { return file_; }

  /// Reads as much as there is, up to `bytes`, and returns how much that was.
  int64_t read(void* destination, int64_t bytes) const {
    const auto count = static_cast<int64_t>(gzfread(destination, 1, bytes, stream_.get()));
    int code = Z_OK;
    gzerror(stream_.get(), &code);
    file_.require(code != Z_BUF_ERROR, "the gzip stream is truncated");
    file_.require(code != Z_DATA_ERROR, "the gzip stream is damaged");
    file_.require(code == Z_OK, "cannot be read: {}", zError(code));
    return count;
  }

  std::array<uint8_t, 4> read_word() const {
    std::array<uint8_t, 4> word{};
    file_.require(read(word.data(), 4) == 4, "the file is truncated: it ends within the IDX header");
    return word;
  }

 private:
  detail::InputFile file_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> stream_;
};

std::optional<DType> dtype_for(uint8_t code) {
  constexpr std::array<std::pair<uint8_t, DType>, 6> codes{
      {{0x08, uint8}, {0x09, int8}, {0x0B, int16}, {0x0C, int32}, {0x0D, float32}, {0x0E, float64}}};
  for (const auto& [known, dtype] : codes) {
    if (known == code) return dtype;
  }
  return std::nullopt;
}

detail::Array read_header(const Stream& stream, const std::string& path) {
  const auto magic = stream.read_word();
  const std::optional<DType> dtype = dtype_for(magic[2]);
  stream.file().require(magic[0] == 0 && magic[1] == 0 && dtype.has_value(),
                        "not an IDX file: it starts with {:02x} {:02x} {:02x}", magic[0], magic[1], magic[2]);
  Ints sizes(magic[3]);
  for (int64_t& size : sizes) {
    for (const uint8_t byte : stream.read_word()) size = size * 256 + byte;
  }
  try {
    return detail::dense_array(path, dtype.value_or(uint8), {}, sizes);
  } catch (const ValueError& error) {
    throw FileError(error.what());
  }
}

}  // namespace

Tensor read_idx(const std::string& path) {
  const Stream stream(path);
  const detail::Array layout = read_header(stream, path);

  // The buffer grows with what really arrives, so a header cannot claim memory that the file does not fill.
  constexpr int64_t chunk = int64_t{1} << 22;
  std::vector<std::byte> content;
  for (int64_t done = 0; done < layout.bytes();) {
    const int64_t wanted = std::min(chunk, layout.bytes() - done);
    content.resize(done + wanted);
    const int64_t got = stream.read(&content[done], wanted);
    done += got;
    stream.file().require(got == wanted, "the file is truncated: {} needs {} bytes, but there are {}", layout,
                          layout.bytes(), done);
  }
  // Reading to the end also makes zlib verify the checksum.
  std::byte extra{};
  stream.file().require(stream.read(&extra, 1) == 0, "there is more data than the header's {}", layout);

  Tensor result = detail::allocate(layout);
  std::copy(content.begin(), content.end(), detail::array_of(result).data);
  detail::swap_bytes(detail::array_of(result));
  return result;
}

}  // namespace brim::data
