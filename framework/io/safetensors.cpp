#include <cstring>
#include <set>

#include "brim/framework/io/file.h"
#include "brim/framework/io/json.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/tensor_impl.h"

namespace brim {
namespace detail {
namespace {

constexpr int64_t largest_header = 100'000'000;  // the format's own limit
constexpr int64_t length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";
/// A JSON list of the tensors that are stored as F64 with a last axis of 2, because the format has no complex128.
constexpr const char* complex_key = "brim.complex128";

constexpr std::array<std::string_view, all_dtypes.size() - 1> dtype_codes{
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64", "C64"};

struct Entry {
  std::string name;
  Array layout;
  int64_t begin = 0;
};

Entry parse_entry(const std::string& name, const Json& description, bool is_complex128) {
  const std::string& code = string_field(description, "dtype");
  const auto* found = std::find(dtype_codes.begin(), dtype_codes.end(), code);
  check(found != dtype_codes.end(), "dtype {} is not supported", code);
  DType dtype = all_dtypes[found - dtype_codes.begin()];
  Ints sizes = integers_field(description, "shape");
  if (is_complex128) {
    check(dtype == float64 && !sizes.empty() && sizes.back() == 2, "complex128 must be F64 with a last axis of 2");
    dtype = complex128;
    sizes.pop_back();
  }
  const Array layout = dense_array("shape", dtype, Device(), sizes);
  const Ints offsets = integers_field(description, "data_offsets");
  check(offsets.size() == 2 && offsets[0] >= 0 && offsets[1] >= offsets[0] && offsets[1] - offsets[0] == layout.bytes(),
        "data_offsets {} do not span the {} bytes of {}", offsets, layout.bytes(), layout);
  return {name, layout, offsets[0]};
}

std::vector<Entry> parse_header(std::string_view source, Metadata& metadata) {
  const Json header = parse_json(source);
  if (header.contains(metadata_key) && !header[metadata_key].is_null()) {
    const Json& pairs = header[metadata_key];
    for (const auto& item : pairs.items()) metadata[item.key()] = string_field(pairs, item.key().c_str());
  }
  std::set<Json> complex_names;
  if (const auto names = metadata.extract(complex_key)) {
    for (const Json& name : parse_json(names.mapped())) complex_names.insert(name);
  }
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) continue;
    try {
      entries.push_back(parse_entry(item.key(), item.value(), complex_names.contains(Json(item.key()))));
    } catch (const ValueError& error) {
      fail("tensor '{}': {}", item.key(), error.what());
    }
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.layout.bytes()) < std::pair(b.begin, b.layout.bytes());
  });
  return entries;
}

}  // namespace

void write_safetensors(const std::string& path, const Safetensors& content) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const auto& [name, tensor] : content.tensors) {
    check(name != metadata_key, "save_tensors: the name '{}' is reserved by the format", name);
    check(tensor.defined(), "save_tensors: tensor '{}' is undefined", name);
    tensors.emplace_back(name, tensor.value());
  }
  // Widest first, so that every tensor is aligned for a reader that maps the file.
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return item_size(a.second.dtype()) > item_size(b.second.dtype());
  });

  Json header = Json::object();
  Json complex_names = Json::array();
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const Array& array = array_of(tensor);
    Json shape = std::vector(array.sizes.begin(), array.sizes.end());
    if (array.dtype == complex128) {
      shape.push_back(2);
      complex_names.push_back(name);
    }
    header[name] = {{"dtype", dtype_codes[static_cast<size_t>(array.dtype == complex128 ? float64 : array.dtype)]},
                    {"shape", shape},
                    {"data_offsets", {offset, offset + array.bytes()}}};
    offset += array.bytes();
  }
  for (const auto& [key, value] : content.metadata) header[metadata_key][key] = value;
  if (!complex_names.empty()) header[metadata_key][complex_key] = dump_json(complex_names);

  std::string source = dump_json(header);
  source.resize(divide_up(std::ssize(source), length_bytes) * length_bytes, ' ');
  const int64_t length = std::ssize(source);
  check<FileError>(length <= largest_header, "{}: a header of {} bytes is past the limit of {}", path, length,
                   largest_header);
  OutputFile file(path);
  file.write({reinterpret_cast<const char*>(&length), length_bytes});
  file.write(source);
  for (const auto& [name, tensor] : tensors) file.write(tensor);
  file.commit();
}

Safetensors read_safetensors(const std::string& path, Reading reading) {
  InputFile file(path);
  return read_safetensors(file, reading);
}

Safetensors read_safetensors(InputFile& file, Reading reading) {
  const std::string start = file.read_text(0, length_bytes + 1, "the start of the header");
  file.require(start.back() == '{', "is not a safetensors or .brim file: it has no JSON header at byte 8");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  file.require(length <= largest_header, "its header of {} bytes is past the limit of {}", length, largest_header);

  Safetensors content;
  std::vector<Entry> entries;
  try {
    entries = parse_header(file.read_text(length_bytes, static_cast<int64_t>(length), "the header"), content.metadata);
  } catch (const ValueError& error) {
    file.require(false, "{}", error.what());
  }
  const int64_t data_start = length_bytes + static_cast<int64_t>(length);
  int64_t end = 0;
  for (const Entry& entry : entries) {
    file.require(entry.begin == end, "tensor '{}' starts at {} and the one before it ends at {}", entry.name,
                 entry.begin, end);
    const std::string what = text("tensor '{}'", entry.name);
    Tensor& tensor = content.tensors[entry.name];
    file.require_range(data_start + end, entry.layout.bytes(), what);
    if (reading == Reading::copied) tensor = file.read_tensor(data_start + end, entry.layout, what);
    if (reading == Reading::mapped) tensor = file.map_tensor(data_start + end, entry.layout, what);
    end += entry.layout.bytes();
  }
  file.require(data_start + end == file.size(), "{} bytes follow its last tensor", file.size() - data_start - end);
  return content;
}

}  // namespace detail

void save_tensors(const std::string& path, const TensorDict& tensors, const Metadata& metadata) {
  check(!metadata.contains(detail::complex_key), "save_tensors: the metadata key '{}' is reserved",
        detail::complex_key);
  detail::write_safetensors(path, {tensors, metadata});
}

}  // namespace brim
