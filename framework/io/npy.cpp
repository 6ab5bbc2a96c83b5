#include <charconv>
#include <cstring>

#include "brim/framework/io/file.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/tensor_impl.h"

namespace brim {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr uint32_t largest_header = 65535;
constexpr std::array<std::string_view, all_dtypes.size()> dtype_codes{"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4",
                                                                      "u8", "f2", "",   "f4", "f8", "c8", "c16"};

/// What follows `'key':` in the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find_first_not_of("'\": ", header.find(':', header.find(key)));
  check(at != std::string_view::npos, "its header has no '{}'", key);
  return header.substr(at);
}

Ints parse_sizes(std::string_view tuple) {
  check(tuple.starts_with('(') && tuple.find(')') != std::string_view::npos, "its shape is not a tuple");
  Ints sizes;
  // Python 2 wrote an L after each number.
  for (size_t at = tuple.find_first_not_of(", L", 1); tuple[at] != ')'; at = tuple.find_first_not_of(", L", at)) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(tuple.data() + at, tuple.data() + tuple.size(), size);
    check(error == std::errc() && size >= 0, "its shape holds something other than a size");
    sizes.push_back(size);
    at = end - tuple.data();
  }
  return sizes;
}

detail::Array parse_header(std::string_view header, bool& big_endian) {
  std::string_view code = value_of(header, "descr");
  check(!code.starts_with('['), "it holds records, and a tensor has one dtype");
  code = code.substr(0, code.find_first_of("'\""));
  big_endian = code.starts_with('>');
  const std::string_view bare = code.substr(code.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* found = std::find(dtype_codes.begin(), dtype_codes.end(), bare);
  check(found != dtype_codes.end() && !bare.empty(), "its dtype '{}' is not one that Brim has", code);

  const Ints sizes = parse_sizes(value_of(header, "shape"));
  Ints order = detail::axis_range(0, static_cast<int>(sizes.size()));
  const std::string_view fortran = value_of(header, "fortran_order");
  check(fortran.starts_with("True") || fortran.starts_with("False"), "its fortran_order is neither True nor False");
  if (fortran.starts_with("True")) std::reverse(order.begin(), order.end());
  return detail::dense_array("shape", all_dtypes[found - dtype_codes.begin()], Device(), sizes, order);
}

}  // namespace

void detail::write_npy(OutputFile& file, const Tensor& tensor) {
  std::string header =
      text("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}", item_size(tensor.dtype()) == 1 ? '|' : '<',
           dtype_codes[static_cast<size_t>(tensor.dtype())], tensor.sizes());
  const size_t prologue = magic.size() + 4;
  header.append(63 - (prologue + header.size()) % 64, ' ');  // the data starts at a multiple of 64
  header += '\n';

  file.write(std::string(magic) +
             std::string{1, 0, static_cast<char>(header.size() & 0xffU), static_cast<char>(header.size() >> 8U)} +
             header);
  file.write(tensor);
}

void save_npy(const std::string& path, const Tensor& tensor) {
  check<TypeError>(tensor.dtype() != bfloat16, "save_npy: NumPy has no bfloat16; convert with astype(float32)");
  detail::OutputFile file(path);
  detail::write_npy(file, tensor);
  file.commit();
}

Tensor load_npy(const std::string& path) { return detail::read_npy(detail::InputFile(path)); }

Tensor detail::read_npy(const InputFile& file) {
  const std::string start = file.read_text(0, magic.size() + 2, "the signature");
  file.require(!start.starts_with("PK"), "is a zip archive, such as an .npz file; load_tensors reads those");
  file.require(start.starts_with(magic), "is not a .npy file");
  const int version = static_cast<uint8_t>(start[magic.size()]);
  file.require(version >= 1 && version <= 3, "has .npy version {}, and Brim reads 1 to 3", version);

  const int64_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.read_text(std::ssize(start), length_bytes, "the header").data(), length_bytes);
  file.require(length <= largest_header, "its header of {} bytes is past the limit of {}", length, largest_header);
  const int64_t header_start = std::ssize(start) + length_bytes;

  bool big_endian = false;
  detail::Array layout;
  try {
    layout = parse_header(file.read_text(header_start, length, "the header"), big_endian);
  } catch (const ValueError& error) {
    file.require(false, "{}", error.what());
  }
  Tensor tensor = file.read_tensor(header_start + length, layout, "the data");
  if (big_endian) detail::swap_bytes(detail::array_of(tensor));
  return tensor;
}

}  // namespace brim
