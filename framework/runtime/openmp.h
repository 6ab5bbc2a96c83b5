#pragma once

#include <array>

// OpenMP's settings belong to the program. Brim's own kernels name their thread count, and take what they are given.
namespace brim::detail {

/// How many of `wanted` threads a parallel region that this thread starts within a `TeamSize` is sure to get.
int granted_threads(int wanted);

/// For a library that takes its thread count from OpenMP, and counts on getting it. Restores this thread's settings.
class TeamSize {
 public:
  explicit TeamSize(int threads);
  ~TeamSize();
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;

 private:
  struct Settings {
    int threads;
    int is_dynamic;
  };

  std::array<Settings, 2> previous_;
};

/// OpenMP's or Brim's.
bool is_in_parallel_region();

/// Ends the threads that wait for this one's next parallel region, which then starts new ones.
void stop_idle_threads();

}  // namespace brim::detail
