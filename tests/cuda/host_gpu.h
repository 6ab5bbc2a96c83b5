#pragma once

#include <brim/framework/cuda_driver.h>

#include <map>
#include <mutex>
#include <set>
#include <vector>

namespace brim::testing {

/// One translation unit of all the kernels, to follow the prelude. Kernel i is `run_i`, in the namespace `kernel_i`.
std::string joined_kernels(const std::vector<std::string>& sources);

/// Stands in for a GPU, and runs the kernels' own source on the host. Like a stream it queues work until something
/// waits, which lets it compile many kernels at once. Fresh memory holds NaN, and a write beside it fails the test.
class HostGpu final : public detail::cuda::Gpu {
 public:
  static HostGpu& instance();

  /// The sources of the kernels that `work` launches. Those still queued at its end never run.
  std::vector<std::string> kernels_of(const std::function<void()>& work);

  std::byte* allocate(size_t bytes) const override;
  void release(std::byte* data) const noexcept override;
  void trim_pool() const override { wait(); }
  void wait() const override;
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) const override;
  void copy_to_device(std::byte* destination, const std::byte* source, size_t bytes) const override;
  void copy_to_host(std::byte* destination, const std::byte* source, size_t bytes) const override;
  void launch(const std::string& prelude, const std::string& source, int64_t blocks, int64_t threads,
              std::string_view argument) const override;
  bool has_libraries() const override { return false; }
  void* library_stream() const override { return nullptr; }
  detail::cuda::IndexFault* index_fault() const override { return &fault_; }
  std::function<void()> capture(const std::function<void()>& work) const override;

 private:
  /// Returns the size of its parameter, and runs only if `size` is that.
  using HostKernel = size_t (*)(const char* argument, size_t size, unsigned blocks, unsigned threads);

  struct Task {
    std::function<void()> run;
    std::string source;  // of a kernel
  };

  void enqueue(Task task) const;
  std::map<std::string, HostKernel> compile(const std::vector<std::string>& sources) const;
  void compile_queued() const;

  mutable std::recursive_mutex mutex_;
  mutable std::vector<Task> queue_;
  mutable std::vector<Task>* kernel_queue_ = &queue_;  // another during a capture
  mutable std::map<std::string, HostKernel> kernels_;
  mutable std::set<std::string> launched_;
  mutable std::map<std::byte*, size_t> sizes_;
  mutable detail::cuda::IndexFault fault_;
};

}  // namespace brim::testing
