#include "brim/framework/runtime/openmp.h"

#include <dlfcn.h>
#include <omp.h>

#include <algorithm>

#include "brim/framework/runtime/thread_pool.h"

namespace brim::detail {
namespace {

struct Runtime {
  decltype(&omp_get_max_threads) get_max_threads;
  decltype(&omp_set_num_threads) set_num_threads;
  decltype(&omp_get_dynamic) get_dynamic;
  decltype(&omp_set_dynamic) set_dynamic;
  decltype(&omp_in_parallel) in_parallel;
  decltype(&omp_pause_resource_all) pause;
};

template <class Function>
Function* first_loaded(const char* name, Function* linked) {
  void* found = dlsym(RTLD_DEFAULT, name);
  return found != nullptr ? reinterpret_cast<Function*>(found) : linked;
}

/// Brim's and oneDNN's, which are mostly one. They differ if Brim has LLVM's, and PyTorch has loaded GCC's before it.
const std::array<Runtime, 2>& runtimes() {
  static const std::array<Runtime, 2> both{
      Runtime{omp_get_max_threads, omp_set_num_threads, omp_get_dynamic, omp_set_dynamic, omp_in_parallel,
              omp_pause_resource_all},
      Runtime{first_loaded("omp_get_max_threads", omp_get_max_threads),
              first_loaded("omp_set_num_threads", omp_set_num_threads),
              first_loaded("omp_get_dynamic", omp_get_dynamic), first_loaded("omp_set_dynamic", omp_set_dynamic),
              first_loaded("omp_in_parallel", omp_in_parallel),
              first_loaded("omp_pause_resource_all", omp_pause_resource_all)}};
  return both;
}

// oneDNN's symbols are bound as it loads, so these must be looked up before another runtime can come.
[[maybe_unused]] const auto& runtimes_at_load = runtimes();

}  // namespace

int granted_threads(int wanted) {
  if (wanted == 1 || is_in_parallel_region() || omp_get_max_active_levels() == 0) return 1;
  wanted = std::min(wanted, omp_get_thread_limit());
  // A runtime may have limits of its own, such as KMP_DEVICE_THREAD_LIMIT, which only a trial shows.
  thread_local int tried = 1;
  thread_local int granted = 1;
  if (wanted != tried) {
    const TeamSize team(wanted);
    int found = 1;
#pragma omp parallel
    if (omp_get_thread_num() == 0) found = omp_get_num_threads();
    tried = wanted;
    granted = found;
  }
  return granted;
}

TeamSize::TeamSize(int threads) {
  if (threads > 1) rest_helpers();
  std::ranges::transform(runtimes(), previous_.begin(), [](const Runtime& runtime) {
    return Settings{runtime.get_max_threads(), runtime.get_dynamic()};
  });
  for (const Runtime& runtime : runtimes()) {
    runtime.set_num_threads(threads);
    runtime.set_dynamic(0);
  }
}

TeamSize::~TeamSize() {
  for (size_t i = 0; i < previous_.size(); ++i) {
    runtimes()[i].set_num_threads(previous_[i].threads);
    runtimes()[i].set_dynamic(previous_[i].is_dynamic);
  }
}

bool is_in_parallel_region() {
  return is_running_a_part() ||
         std::ranges::any_of(runtimes(), [](const Runtime& runtime) { return runtime.in_parallel() != 0; });
}

void stop_idle_threads() {
  stop_helpers();
  // GCC's runtime ends them at any pause. LLVM's starts afresh in a child, and a hard pause would end others' too.
  for (const Runtime& runtime : runtimes()) runtime.pause(omp_pause_soft);
}

}  // namespace brim::detail
