#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

namespace brim {
namespace detail {
class Plan;
}

/// A graph as it runs: after the passes, and for one set of shapes.
struct PlanReport {
  /// One line for each node, with its dtype and shape.
  std::string text;
  /// The same in Graphviz's language.
  std::string dot;
  /// Views are nodes and cost no kernel.
  size_t kernel_count;
  int64_t arena_bytes;
};

/// Watches the graphs that this thread runs, from its construction until `stop`, and times each kernel.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  Profile();
  ~Profile() { stop(); }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  void stop();

  /// Each plan that ran, once. A backward pass has a plan of its own.
  std::vector<PlanReport> plans() const;
  /// A line for each kernel, the slowest first, with its mean time and its share of the total.
  std::string table() const;
  /// Writes every kernel call in Chrome's trace event format, which Perfetto opens too.
  void save_trace(const std::string& path) const;

 private:
  friend class detail::Plan;
  struct Record;

  static Profile* current();
  void add(const detail::Plan& plan, size_t step, Clock::time_point start, Clock::time_point end);

  std::shared_ptr<Record> record_;
};

}  // namespace brim
