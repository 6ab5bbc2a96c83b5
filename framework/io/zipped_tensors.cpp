// NumPy's .npz files, and those of torch.save.

#include <algorithm>

#include "brim/framework/io/json.h"
#include "brim/framework/io/pickle.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/io/zip.h"
#include "brim/framework/tensor_impl.h"

namespace brim::detail {
namespace {

constexpr int max_container_depth = 64;
constexpr int64_t max_flat_items = 1'000'000;

/// By dtype. The newer ones have no class of storage.
constexpr std::array<std::string_view, all_dtypes.size()> storage_classes{
    "Bool", "Char",     "Short", "Int",    "Long",         "Byte",         "", "", "",
    "Half", "BFloat16", "Float", "Double", "ComplexFloat", "ComplexDouble"};

const std::map<std::string, std::optional<DType>, std::less<>>& torch_globals() {
  static const auto known = [] {
    std::map<std::string, std::optional<DType>, std::less<>> names{{"torch.storage.UntypedStorage", uint8}};
    for (const char* name :
         {"collections.OrderedDict", "collections.Counter", "__builtin__.set", "builtins.set", "_codecs.encode",
          "torch.Size", "torch.device", "torch.Tensor", "torch._tensor._rebuild_from_type_v2",
          "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3", "torch._utils._rebuild_parameter",
          "torch._utils._rebuild_parameter_with_state"})
      names[name];
    for (size_t i = 0; i < all_dtypes.size(); ++i) {
      names[text("torch.{}", all_dtypes[i])] = all_dtypes[i];
      if (!storage_classes[i].empty()) names[text("torch.{}Storage", storage_classes[i])] = all_dtypes[i];
    }
    return names;
  }();
  return known;
}

const Pickled& item_of(const Pickled& list, size_t i, Pickled::Kind kind) {
  check(list.kind == Pickled::list && i < list.items.size() && list.items[i]->kind == kind,
        "its pickle gives a function the wrong arguments");
  return *list.items[i];
}

DType dtype_named_by(const Pickled& global) {
  const std::optional<DType> dtype = torch_globals().find(global.word)->second;
  check(dtype.has_value(), "{} is no dtype", global.word);
  return *dtype;
}

Ints counts_in(const Pickled& list) {
  check(list.items.size() <= max_rank, "a tensor has over {} axes", max_rank);
  Ints counts;
  for (size_t i = 0; i < list.items.size(); ++i) counts.push_back(item_of(list, i, Pickled::integer).number);
  return counts;
}

/// Empty for what has no text.
std::string text_of(const Pickled& object) {
  if (object.kind == Pickled::boolean) return object.number != 0 ? "True" : "False";
  if (object.kind == Pickled::integer) return text("{}", object.number);
  return object.kind == Pickled::real ? text("{}", object.fraction) : std::string(object.word);
}

class TorchReader final : public Unpickler {
 public:
  TorchReader(ZipArchive& archive, std::string folder, Reading reading)
      : archive_(archive), folder_(std::move(folder)), reading_(reading) {}

  Safetensors read() {
    const std::string order = folder_ + "byteorder";
    check(!archive_.entries().contains(order) || bytes_of(archive_.read(order)) == "little",
          "it was saved on a big-endian machine; load and save it with PyTorch on this one");
    const Tensor pickle = archive_.read(folder_ + "data.pkl");
    const Pickled& root = load(bytes_of(pickle));
    flatten(root, root.kind == Pickled::tensor ? "tensor" : "", 0);
    return std::move(content_);
  }

 private:
  std::string_view find_global(const std::string& name) override {
    const auto found = torch_globals().find(name);
    check(found != torch_globals().end(),
          "it holds a {}, and Brim reads only dense tensors, numbers, strings and plain containers. If you trust the "
          "file, load it with PyTorch and save its tensors alone, as by torch.save(model.state_dict(), path)",
          name.substr(0, 200));
    return found->first;
  }

  /// ("storage", class, key, device, count)
  Pickled find_persistent(const Pickled& id) override {
    return {.kind = Pickled::storage,
            .word = item_of(id, 2, Pickled::string).word,
            .items = {&item_of(id, 1, Pickled::global)}};
  }

  Pickled call(std::string_view function, const Pickled& arguments) override {
    // (function, class, arguments, attributes), for a tensor that has attributes.
    if (function.ends_with("_from_type_v2"))
      return rebuild(item_of(arguments, 0, Pickled::global).word, item_of(arguments, 2, Pickled::list));
    if (function.starts_with("torch._utils._rebuild_tensor")) return rebuild(function, arguments);
    if (function.starts_with("torch._utils._rebuild_parameter")) return item_of(arguments, 0, Pickled::tensor);
    if (function == "torch.Size" || function.ends_with(".set")) return item_of(arguments, 0, Pickled::list);
    if (function == "torch.device") return item_of(arguments, 0, Pickled::string);
    if (function == "_codecs.encode") return {};
    check(function.starts_with("collections."), "its pickle calls {}", function);
    return arguments.items.empty() ? Pickled{.kind = Pickled::dict} : item_of(arguments, 0, Pickled::dict);
  }

  /// (storage, offset, sizes, strides, requires_grad, hooks), then in version 3 the dtype, then perhaps flags.
  Pickled rebuild(std::string_view function, const Pickled& arguments) {
    check(function.starts_with("torch._utils._rebuild_tensor"), "its pickle calls {}", function);
    const bool names_dtype = function.ends_with('3');
    const Pickled& storage = item_of(arguments, 0, Pickled::storage);
    const DType dtype = dtype_named_by(names_dtype ? item_of(arguments, 6, Pickled::global) : *storage.items[0]);
    const size_t flags = names_dtype ? 7 : 6;
    check(arguments.items.size() <= flags || arguments.items[flags]->items.empty(),
          "a tensor is marked as conjugated or negated; save it after resolve_conj() and resolve_neg()");
    Array array = dense_array("a tensor", dtype, Device(), counts_in(item_of(arguments, 2, Pickled::list)));
    if (reading_ == Reading::names_only) return {.kind = Pickled::tensor};
    archive_.spend(array.bytes());
    if (array.count() == 0) return {.kind = Pickled::tensor, .value = allocate(array)};

    const Ints strides = counts_in(item_of(arguments, 3, Pickled::list));
    const int64_t offset = item_of(arguments, 1, Pickled::integer).number;
    const Tensor& memory = read_storage(storage.word, dtype == bool_);
    const int64_t count = array_of(memory).bytes() / item_size(dtype);
    bool fits = strides.size() == array.sizes.size() && offset >= 0 && offset < count;
    for (int64_t axis = 0, room = fits ? count - 1 - offset : 0; fits && axis < array.rank(); ++axis) {
      if (array.sizes[axis] == 1) continue;
      fits = strides[axis] >= 0 && strides[axis] <= room / (array.sizes[axis] - 1);
      room -= fits ? strides[axis] * (array.sizes[axis] - 1) : 0;
      array.strides[axis] = strides[axis];
    }
    check(fits, "a tensor of shape {} reaches outside its storage '{}'", array.sizes, storage.word);
    array.data = array_of(memory).data + offset * item_size(dtype);
    return {.kind = Pickled::tensor, .value = share(array, memory.impl().storage)};
  }

  const Tensor& read_storage(std::string_view key, bool is_bool) {
    check(key.size() < 256, "a storage has a name of {} bytes", key.size());
    Tensor& memory = storages_[{key, is_bool}];
    if (memory.defined()) return memory;
    memory = archive_.read(text("{}data/{}", folder_, key), reading_ == Reading::mapped && !is_bool);
    auto* bytes = array_of(memory).as<uint8_t>();
    // Kernels rely on 0 and 1.
    if (is_bool) std::transform(bytes, bytes + array_of(memory).count(), bytes, [](uint8_t byte) { return byte != 0; });
    return memory;
  }

  /// The keys and positions that lead to a value, joined by dots, are its name.
  void flatten(const Pickled& object, const std::string& name, int depth) {
    check(depth <= max_container_depth, "its containers are nested over {} deep", max_container_depth);
    check(++flat_items_ <= max_flat_items, "it holds over {} items", max_flat_items);
    archive_.spend(16 * static_cast<int64_t>(name.size() + object.word.size()));
    const std::string prefix = depth == 0 ? "" : name + '.';
    if (object.kind == Pickled::list) {
      for (size_t i = 0; i < object.items.size(); ++i) flatten(*object.items[i], text("{}{}", prefix, i), depth + 1);
    } else if (object.kind == Pickled::dict) {
      for (size_t i = 0; i < object.items.size(); i += 2)
        flatten(*object.items[i + 1], prefix + key_of(*object.items[i]), depth + 1);
    } else if (object.kind == Pickled::tensor) {
      check(is_utf8(name), "a tensor's name is not UTF-8");
      check(content_.tensors.emplace(name, object.value).second, "two of its tensors would be named '{}'", name);
    } else if (object.kind != Pickled::opaque) {
      check(object.kind != Pickled::storage, "'{}' is a bare storage; save a tensor of it", name);
      if (is_utf8(name) && is_utf8(object.word)) content_.metadata[name] = text_of(object);
    }
  }

  std::string key_of(const Pickled& key) {
    if (key.kind != Pickled::list) return key.kind == Pickled::opaque ? "None" : text_of(key);
    std::vector<std::string> parts;
    for (const Pickled* part : key.items) archive_.spend(16 * (1 + std::ssize(parts.emplace_back(text_of(*part)))));
    return text("({})", comma_separated(parts));
  }

  ZipArchive& archive_;
  std::string folder_;
  Reading reading_;
  std::map<std::pair<std::string_view, bool>, Tensor> storages_;
  int64_t flat_items_ = 0;
  Safetensors content_;
};

}  // namespace

Safetensors read_zipped_tensors(InputFile& file, Reading reading) {
  ZipArchive archive(file);
  try {
    for (const auto& [name, entry] : archive.entries()) {
      const size_t start = name.find('/') + 1;
      if (name.substr(start) == "data.pkl") return TorchReader(archive, name.substr(0, start), reading).read();
    }
  } catch (const ValueError& error) {
    file.require(false, "{}", error.what());
  }
  Safetensors content;
  for (const auto& [name, entry] : archive.entries()) {
    file.require(name.ends_with(".npy") && is_utf8(name),
                 "is a zip archive from neither numpy.savez nor torch.save: it holds '{}'", name);
    Tensor& tensor = content.tensors[name.substr(0, name.size() - 4)];
    if (reading != Reading::names_only)
      tensor = read_npy(InputFile(text("{}: {}", file.path(), name), bytes_of(archive.read(name))));
  }
  return content;
}

}  // namespace brim::detail
