// Gives its input, as a file, to the reader that BRIM_READER names. Only a FileError may come of that.

#include <brim/brim.h>
#include <brim/framework/runtime/cpu_quota.h>
#include <minizip/zip.h>

#include <filesystem>

#include "testing.h"

namespace brim::testing {
namespace {

/// A few bytes may stand for a large view, whose last element is its farthest.
void touch(Tensor tensor) {
  while (tensor.numel() > 1 << 20) tensor = Tensor(tensor[-1]);
  any(tensor != 0);
}

void read_tensors(const std::string& path) {
  for (const bool mmap : {false, true}) {
    for (const auto& [name, tensor] : load_tensors(path, {.mmap = mmap})) touch(tensor);
  }
  load_metadata(path);
}

/// As the pickle of a PyTorch file, beside a few storages.
void read_pickle(const std::string& path) {
  const std::string pickle = read_file(path);
  zipFile archive = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  for (const std::string name : {"a/data.pkl", "a/data/0", "a/data/1", "a/data/2"}) {
    const std::string content = name.ends_with("pkl") ? pickle : std::string(96, 3);
    zipOpenNewFileInZip(archive, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0);
    zipWriteInFileInZip(archive, content.data(), content.size());
    zipCloseFileInZip(archive);
  }
  zipClose(archive, nullptr);
  read_tensors(path);
}

void read_shards(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (!exists(folder / "a.safetensors")) save_tensors(folder / "a.safetensors", {{"x", ones({2})}, {"y", ones({3})}});
  std::filesystem::rename(path, folder / "model.safetensors.index.json");
  read_tensors(folder / "model.safetensors.index.json");
}

/// Into the objects that the golden file is of, which then train.
void read_checkpoint(const std::string& path) {
  const nn::Linear net(2, 1);
  const optim::AdamW adamw(net.parameters());
  const optim::lr_scheduler::ExponentialLR schedule(adamw, 0.5);
  const data::DataLoader loader({arange(6)}, {.batch_size = 2, .shuffle = true});
  const Buffer grid(zeros({3, 2}, int64));
  try {
    load_checkpoint(path,
                    {{"model", net}, {"optimizer", adamw}, {"schedule", schedule}, {"loader", loader}, {"grid", grid}});
  } catch (const ValueError& error) {
    throw FileError(error.what());
  }
  for (auto [batch] : loader) sum(net(expand_dims(batch, 1) * ones({2}))).backward();
  adamw.step();
  schedule.step();
}

void read_image(const std::string& path) { touch(data::read_image(path, {.mode = data::ImageMode::gray_alpha})); }

/// As the list of groups, and as each file of the topmost one.
void read_cgroup(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  create_directories(folder / "cpu");
  for (const char* name : {"cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"})
    write_file(folder / name, read_file(path));
  if (detail::cpu_quota(path, folder).value_or(1) < 1) std::abort();
}

using Reader = void (*)(const std::string& path);

Reader chosen_reader() {
  const std::map<std::string, Reader> readers{{"npy", [](const std::string& path) { touch(load_npy(path)); }},
                                              {"idx", [](const std::string& path) { touch(data::read_idx(path)); }},
                                              {"safetensors", read_tensors},
                                              {"zip", read_tensors},
                                              {"pickle", read_pickle},
                                              {"shards", read_shards},
                                              {"cgroup", read_cgroup},
                                              {"checkpoint", read_checkpoint},
                                              {"image", read_image}};
  const char* name = std::getenv("BRIM_READER");
  return readers.at(name != nullptr ? name : "npy");
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Reader reader = chosen_reader();
  static const TemporaryFolder folder;
  write_file(folder / "input", {reinterpret_cast<const char*>(data), size});
  try {
    reader(folder / "input");
  } catch (const FileError&) {
    return 0;
  }
  return 0;
}

}  // namespace brim::testing
