#include "host_gpu.h"

#include <brim/framework/check.h>
#include <brim/ops/cuda/prelude.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "testing.h"

namespace brim::testing {
namespace {

using detail::check;
using detail::text;

constexpr size_t margin = 256;
constexpr size_t memory_bytes = size_t{1} << 32U;
constexpr std::byte poison{0xff};
/// Fewer than most kernels ask for, so that they have to stride over their work.
constexpr int64_t most_blocks = 3;

}  // namespace

std::string joined_kernels(const std::vector<std::string>& sources) {
  std::string unit;
  for (size_t i = 0; i < sources.size(); ++i) {
    unit += text("#define run run_{0}\nnamespace kernel_{0} {{\n{1}}}\n#undef run\n", i, sources[i]);
  }
  return unit;
}

HostGpu& HostGpu::instance() {
  static auto* gpu = new HostGpu;  // never destroyed: caches hold some of its memory
  return *gpu;
}

std::vector<std::string> HostGpu::kernels_of(const std::function<void()>& work) {
  wait();
  launched_.clear();
  work();
  std::erase_if(queue_, [](const Task& task) { return !task.source.empty(); });
  return {launched_.begin(), launched_.end()};
}

std::byte* HostGpu::allocate(size_t bytes) const {
  if (bytes > memory_bytes) return nullptr;
  auto* start = new (std::align_val_t{margin}) std::byte[bytes + 2 * margin];
  std::fill_n(start, bytes + 2 * margin, poison);
  const std::lock_guard lock(mutex_);
  sizes_[start + margin] = bytes;
  return start + margin;
}

std::shared_ptr<std::byte> HostGpu::allocate_pinned(size_t bytes) const {
  const auto memory = std::make_shared<std::vector<std::byte>>(bytes, poison);
  return {memory, memory->data()};
}

void HostGpu::release(std::byte* data) const noexcept {
  enqueue({[this, data] {
    const size_t bytes = sizes_.extract(data).mapped();
    EXPECT_EQ(std::count(data - margin, data, poison), margin) << "a kernel wrote before its array";
    EXPECT_EQ(std::count(data + bytes, data + bytes + margin, poison), margin) << "a kernel wrote past its array";
    operator delete[](data - margin, std::align_val_t{margin});
  }});
}

void HostGpu::wait() const {
  const std::lock_guard lock(mutex_);
  compile_queued();
  for (const Task& task : std::exchange(queue_, {})) task.run();
}

void HostGpu::copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const {
  enqueue({[=, copy = std::vector(source, source + bytes)] { std::memcpy(destination, copy.data(), bytes); }});
}

void HostGpu::copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const {
  wait();
  std::memcpy(destination, source, bytes);
}

void HostGpu::launch(const std::string& /*prelude*/, const std::string& source, int64_t blocks, int64_t threads,
                     std::string_view argument) const {
  const auto run = [=, this, bytes = std::string(argument)] {
    EXPECT_EQ(kernels_.at(source)(bytes.data(), bytes.size(), std::min(blocks, most_blocks), threads), bytes.size())
        << "is the size of the parameter of\n"
        << source;
  };
  const std::lock_guard lock(mutex_);
  launched_.insert(source);
  kernel_queue_->push_back({run, source});
}

std::function<void()> HostGpu::capture(const std::function<void()>& work) const {
  const std::lock_guard lock(mutex_);
  std::vector<Task> graph;
  kernel_queue_ = &graph;
  const std::shared_ptr<void> restore(nullptr, [this](void*) { kernel_queue_ = &queue_; });
  work();
  return [this, graph] {
    for (const Task& task : graph) enqueue(task);
  };
}

void HostGpu::enqueue(Task task) const {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(task));
}

std::map<std::string, HostGpu::HostKernel> HostGpu::compile(const std::vector<std::string>& sources) const {
  if (sources.empty()) return {};
  std::string unit = detail::cuda::prelude() + joined_kernels(sources);
  for (size_t i = 0; i < sources.size(); ++i) {
    unit += text("ENTRY(entry_{0}, kernel_{0}::run_{0}, kernel_{0}::Arguments, {1})\n", i,
                 sources[i].find("__syncthreads") != std::string::npos);
  }
  const TemporaryFolder folder;
  write_file(folder / "kernels.cpp", unit);
  // A GPU faults on a misaligned access, and the host would let it pass.
  const std::string command = text(
      "'{}' -std=c++20 -w -shared -fPIC -pipe -fno-exceptions -fno-asynchronous-unwind-tables -ffp-contract=off "
      "-fsanitize=alignment -fsanitize-undefined-trap-on-error -Wl,-Bsymbolic -include '{}' '{}' -o '{}'",
      BRIM_HOST_COMPILER, BRIM_HOST_SHIM, folder / "kernels.cpp", folder / "kernels.so");
  // NOLINTNEXTLINE(bugprone-command-processor)
  check<Error>(std::system(command.c_str()) == 0, "the kernels do not compile for the host");
  void* library = dlopen((folder / "kernels.so").c_str(), RTLD_NOW);
  if (library == nullptr) throw Error(dlerror());
  std::map<std::string, HostKernel> kernels;
  for (size_t i = 0; i < sources.size(); ++i) {
    kernels[sources[i]] = reinterpret_cast<HostKernel>(dlsym(library, text("entry_{}", i).c_str()));
  }
  return kernels;
}

void HostGpu::compile_queued() const {
  std::set<std::string> missing;
  for (const Task& task : queue_) {
    if (!task.source.empty() && !kernels_.contains(task.source)) missing.insert(task.source);
  }
  std::array<std::vector<std::string>, 2> halves;
  for (size_t i = 0; const std::string& source : missing) halves[i++ % 2].push_back(source);
  auto second = std::async(std::launch::async, [&] { return compile(halves[1]); });
  kernels_.merge(compile(halves[0]));
  kernels_.merge(second.get());
}

}  // namespace brim::testing
