#pragma once

#include <array>

// OpenMP runs oneDNN's threads. Its settings belong to the program.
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
  bool is_shared_;
};

/// True if this thread has just used OpenMP's threads, which still spin and would fight Brim's own for the cores.
/// `now` is OpenMP's time.
bool prefers_openmp(double now);

/// OpenMP's or Brim's.
bool is_in_parallel_region();

/// Ends the threads that wait for this one's next parallel region, which then starts new ones.
void stop_idle_threads();

}  // namespace brim::detail
