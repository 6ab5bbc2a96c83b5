#include "brim/checkpoint/checkpoint.h"

#include <set>

#include "brim/checkpoint/objects.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/io/tensor_files.h"
#include "brim/framework/runtime/long_work.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/ops/program.h"
#include "brim/ops/random.h"

namespace brim {
namespace {

using namespace detail;

constexpr int64_t format_version = 1;
constexpr const char* index_key = "brim.checkpoint";
constexpr const char* random_name = "brim.random";
constexpr const char* gradient_prefix = "brim.grad.";

void require_usable(std::string_view op, const std::vector<CheckpointEntry>& objects) {
  check(current_tracer() == nullptr, "{}: a graph cannot use files; call it outside the hybridized function", op);
  std::set<std::string_view> names;
  for (const CheckpointEntry& object : objects) {
    const std::string& name = object.name();
    check(!name.empty() && name != "brim" && name.find('.') == std::string::npos,
          "{}: the name '{}' must not be empty or 'brim', or hold a dot", op, name);
    check(names.insert(name).second, "{}: the name '{}' is given twice", op, name);
    const auto* tensor = std::get_if<Tensor>(&object.impl());
    check<TypeError>(tensor == nullptr || (tensor->defined() && tensor->is_cell()),
                     "{}: '{}' is a plain value, which cannot be restored; make it a Buffer", op, name);
  }
}

TensorDict with_prefix_removed(const TensorDict& tensors, const std::string& prefix) {
  TensorDict found;
  for (auto entry = tensors.lower_bound(prefix); entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    found[entry->first.substr(prefix.size())] = entry->second;
  }
  return found;
}

// The order of a sum follows the layout of its terms, so the same bits need the same layouts.

Json layouts_of(const TensorDict& tensors) {
  Json layouts = Json::object();
  for (const auto& [name, tensor] : tensors) {
    const Array& array = array_of(tensor);
    if (is_broadcast(array) || is_dense(array, axis_range(0, array.rank()))) continue;
    const Ints order = memory_order(array);
    layouts[name] = std::vector(order.begin(), order.end());
  }
  return layouts;
}

void lay_out(TensorDict& tensors, const Json& layouts) {
  for (auto& [name, tensor] : tensors) {
    if (!layouts.contains(name)) continue;
    const Ints order = integers_field(layouts, name.c_str());
    check(std::ranges::is_permutation(order, axis_range(0, tensor.ndim())),
          "the layout {} is none of '{}', which is {}", order, name, array_of(tensor));
    Tensor copy = allocate(dense_array("load_checkpoint", tensor.dtype(), Device(), tensor.sizes(), order));
    copy_array(array_of(tensor), array_of(copy));
    tensor = std::move(copy);
  }
}

/// The description of each object, by its name.
Json parse_index(Safetensors& content) {
  check(content.metadata.contains(index_key), "is not a checkpoint: it has no metadata '{}'", index_key);
  const Json index = parse_json(content.metadata.at(index_key));
  const int64_t version = to_integer(field(index, "format_version"), "format_version");
  check(version >= 1 && version <= format_version,
        "the checkpoint has format_version {}, and this release of Brim reads versions 1 to {}", version,
        format_version);
  lay_out(content.tensors, field(index, "layouts"));
  const Tensor& random = content.tensors[random_name];
  check(random.defined() && random.dtype() == int64 && random.sizes() == Ints{2}, "'{}' must be int64 (2,)",
        random_name);
  return field(index, "objects");
}

std::function<void()> prepare(const CheckpointEntry& object, const Json& descriptions, const TensorDict& tensors) {
  const std::string& name = object.name();
  if (!descriptions.contains(name)) {
    std::vector<std::string> names;
    for (const auto& item : descriptions.items()) names.push_back(item.key());
    fail("there is no object '{}'; the file has {}", name, names.empty() ? "none" : comma_separated(names));
  }
  try {
    return prepare_to_restore(object.impl(), {descriptions[name], with_prefix_removed(tensors, name + "."),
                                              with_prefix_removed(tensors, gradient_prefix + name + ".")});
  } catch (const ValueError& error) {
    fail("'{}': {}", name, error.what());
  }
}

}  // namespace

void save_checkpoint(const std::string& path, const std::vector<CheckpointEntry>& objects) {
  require_usable("save_checkpoint", objects);
  Safetensors content{{{random_name, random_state().value()}}};
  Json descriptions = Json::object();
  for (const CheckpointEntry& object : objects) {
    const ObjectState state = state_of(object.impl());
    descriptions[object.name()] = state.description;
    for (const auto& [key, value] : state.tensors) content.tensors[text("{}.{}", object.name(), key)] = value;
    for (const auto& [key, value] : state.gradients) {
      content.tensors[text("{}{}.{}", gradient_prefix, object.name(), key)] = value;
    }
  }
  content.metadata[index_key] = dump_json(
      {{"format_version", format_version}, {"objects", descriptions}, {"layouts", layouts_of(content.tensors)}});
  run_long([&] {
    remove_abandoned_files(path);
    write_safetensors(path, content);
  });
}

void load_checkpoint(const std::string& path, const std::vector<CheckpointEntry>& objects) {
  require_usable("load_checkpoint", objects);
  Safetensors content;
  run_long([&] { content = read_safetensors(path); });
  Json descriptions;
  try {
    descriptions = parse_index(content);
  } catch (const ValueError& error) {
    fail<FileError>("{}: {}", path, error.what());
  }

  std::vector<std::function<void()>> changes;
  try {
    for (const CheckpointEntry& object : objects) changes.push_back(prepare(object, descriptions, content.tensors));
  } catch (const ValueError& error) {
    fail("load_checkpoint: {}: {}", path, error.what());
  }
  for (const auto& change : changes) change();
  random_state().assign(content.tensors.at(random_name));
}

}  // namespace brim
