#include "brim/onnx/tensor_reader.h"

#include <charconv>

#include "brim/framework/io/file.h"
#include "brim/ops/creation.h"
#include "brim/ops/elementwise.h"
#include "brim/ops/shape.h"

namespace brim::detail::onnx {
namespace {

namespace fs = std::filesystem;

enum TensorField : uint8_t {
  dims = 1,
  data_type,
  float_data = 4,
  int32_data,
  int64_data = 7,
  tensor_name,
  raw_data,
  double_data,
  uint64_data,
  external_data = 13,
  data_location
};

constexpr int64_t max_growth = 16;
constexpr int64_t spare_bytes = 64 << 20;
constexpr int64_t uint4_type = 21;
constexpr int64_t int4_type = 22;

constexpr std::array<std::pair<std::string_view, std::optional<DType>>, 29> element_types{{{"UNDEFINED", {}},
                                                                                           {"FLOAT", float32},
                                                                                           {"UINT8", uint8},
                                                                                           {"INT8", int8},
                                                                                           {"UINT16", uint16},
                                                                                           {"INT16", int16},
                                                                                           {"INT32", int32},
                                                                                           {"INT64", int64},
                                                                                           {"STRING", {}},
                                                                                           {"BOOL", bool_},
                                                                                           {"FLOAT16", float16},
                                                                                           {"DOUBLE", float64},
                                                                                           {"UINT32", uint32},
                                                                                           {"UINT64", uint64},
                                                                                           {"COMPLEX64", complex64},
                                                                                           {"COMPLEX128", complex128},
                                                                                           {"BFLOAT16", bfloat16},
                                                                                           {"FLOAT8E4M3FN", {}},
                                                                                           {"FLOAT8E4M3FNUZ", {}},
                                                                                           {"FLOAT8E5M2", {}},
                                                                                           {"FLOAT8E5M2FNUZ", {}},
                                                                                           {"UINT4", {}},
                                                                                           {"INT4", {}},
                                                                                           {"FLOAT4E2M1", {}},
                                                                                           {"FLOAT8E8M0", {}},
                                                                                           {"UINT2", {}},
                                                                                           {"INT2", {}},
                                                                                           {"FLOAT6E2M3", {}},
                                                                                           {"FLOAT6E3M2", {}}}};

bool is_known(int64_t element_type) { return element_type >= 0 && element_type < std::ssize(element_types); }

/// The elements of a tensor that has them in a list of their own type.
std::string listed_bytes(const Message& proto, DType dtype) {
  if (real_dtype(dtype) == float32) return proto.fixed(float_data);
  if (real_dtype(dtype) == float64) return proto.fixed(double_data);
  std::string bytes;
  const int field = dtype == int64 ? int64_data : dtype == uint32 || dtype == uint64 ? uint64_data : int32_data;
  for (const int64_t& number : proto.integers(field))
    bytes.append(reinterpret_cast<const char*>(&number), item_size(dtype));
  return bytes;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

fs::path real_folder_of(const fs::path& file) { return fs::weakly_canonical(fs::absolute(file).parent_path()); }

/// A link beside the model may lead where the model's own links do, as in a hub's cache.
bool is_near(const fs::path& file, fs::path model) {
  for (int links = 0; links < 40; ++links) {
    const fs::path folder = real_folder_of(model);
    // A repository's blobs link on to those that the whole cache shares, but only the large ones.
    const bool has_shared_blobs = links > 0 && folder.filename() == "blobs";
    if (lies_in(file, folder) || (has_shared_blobs && lies_in(file, folder.parent_path().parent_path() / "blobs")))
      return true;
    if (!fs::is_symlink(model)) break;
    model = folder / fs::read_symlink(model);
  }
  return false;
}

fs::path find_data_file(const fs::path& location, const fs::path& model) {
  check(!location.empty() && location.native().find('\0') == std::string::npos, "it names no file");
  const bool is_inside = location.is_relative() && *location.lexically_normal().begin() != "..";
  fs::path file = is_inside ? fs::weakly_canonical(real_folder_of(model) / location) : fs::path();
  check(is_inside && is_near(file, model), "'{}' lies outside the model's folder", location.native());
  return file;
}

int64_t parse_count(std::string_view digits) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
  check(error == std::errc() && end == digits.data() + digits.size() && count >= 0, "'{}' is no count of bytes",
        digits);
  return count;
}

Tensor unpack_nibbles(const Tensor& bytes, const Ints& sizes, bool is_signed) {
  const Tensor nibbles =
      slice(flatten(stack({bytes & 15, right_shift(bytes, 4)}, 1)), 0, 0, element_count("tensor", sizes));
  return reshape(is_signed ? (nibbles ^ 8).astype(int8) - 8 : nibbles, sizes);
}

}  // namespace

std::optional<DType> find_dtype(int64_t element_type) {
  return is_known(element_type) ? element_types[element_type].second : std::nullopt;
}

std::string describe_type(int64_t element_type) {
  return is_known(element_type) ? text("the type {}", element_types[element_type].first)
                                : text("the type {}", element_type);
}

int64_t element_type_named(std::string_view name) {
  const auto* found = std::ranges::find_if(element_types, [&](const auto& type) { return type.first == name; });
  return found == element_types.end() ? 0 : found - element_types.begin();
}

TensorReader::TensorReader(fs::path path, const ModelBytes& model)
    : path_(std::move(path)), model_(model), budget_(max_growth * std::ssize(model.proto().bytes()) + spare_bytes) {}

void TensorReader::spend(int64_t bytes) {
  check(bytes <= budget_, "it would grow to over {} times the size of its files", max_growth);
  budget_ -= bytes;
}

Tensor TensorReader::read_external(const Message& proto, const Ints& sizes, DType dtype) {
  std::map<std::string_view, std::string_view> entries{{"offset", "0"}};
  for (const Message& entry : proto.messages(external_data)) entries[entry.string(1)] = entry.string(2);
  const Array layout = dense_array("tensor", dtype, Device(), sizes);
  check(!entries.contains("length") || parse_count(entries["length"]) == layout.bytes(),
        "it needs {} bytes, and names another count", layout.bytes());
  const fs::path path = find_data_file(entries["location"], path_);
  const InputFile file(path);
  if (data_files_.insert(path).second) budget_ += max_growth * file.size();
  file.require_range(parse_count(entries["offset"]), layout.bytes(), "the data");
  spend(layout.bytes());
  return file.read_tensor(parse_count(entries["offset"]), layout, "the data");
}

Tensor TensorReader::read(const Message& proto) {
  const int64_t type = proto.integer(data_type);
  const bool has_nibbles = type == uint4_type || type == int4_type;
  if (!has_nibbles && !find_dtype(type)) return {};
  const std::string_view name = proto.string(tensor_name);
  const bool is_external = proto.integer(data_location) == 1;
  check(!is_external || !path_.empty(), "the data of '{}' is in another file; give the model's path, to find it by",
        name);
  try {
    const std::vector<int64_t> listed = proto.integers(dims);
    check(listed.size() <= max_rank && std::ranges::all_of(listed, [](int64_t size) { return size >= 0; }),
          "its sizes are no shape");
    const Ints sizes(listed.begin(), listed.end());
    // To other programs any byte but 0 is true, and kernels rely on 1.
    const DType stored = has_nibbles || find_dtype(type) == bool_ ? uint8 : *find_dtype(type);
    const Ints stored_sizes =
        has_nibbles ? Ints{divide_up(dense_array("tensor", uint8, Device(), sizes).count(), 2)} : sizes;
    Tensor result;
    if (is_external) {
      result = read_external(proto, stored_sizes, stored);
    } else {
      const bool is_raw = proto.has(raw_data);
      const std::string list = is_raw ? "" : listed_bytes(proto, stored);
      const std::string_view bytes = is_raw ? proto.string(raw_data) : list;
      const Array layout = dense_array("tensor", stored, Device(), stored_sizes);
      check(std::ssize(bytes) == layout.bytes(), "it needs {} bytes, and has {}", layout.bytes(), bytes.size());
      spend(layout.bytes());
      result =
          is_raw && !bytes.empty() ? model_.read_tensor(bytes, layout) : from_bytes(bytes.data(), stored_sizes, stored);
    }
    return has_nibbles ? unpack_nibbles(result, sizes, type == int4_type) : result.astype(*find_dtype(type));
  } catch (const MemoryError&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail("the tensor '{}': {}", name, error.what());
  }
}

}  // namespace brim::detail::onnx
