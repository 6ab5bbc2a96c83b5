#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace brim::detail {

/// Times each kernel that this thread's plans run, for as long as it lives.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  struct Event {
    int step;  // the position in its plan
    std::string op;
    std::string output;  // "float32 (2, 3)"
    Clock::time_point start;
    Clock::time_point end;
  };

  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  static Profiler* current();

  void add(Event event) { events_.push_back(std::move(event)); }
  const std::vector<Event>& events() const { return events_; }

 private:
  Profiler* previous_;
  std::vector<Event> events_;
};

}  // namespace brim::detail
