#include <algorithm>
#include <cmath>

#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"
#include "brim/graph/io/describe.h"
#include "brim/graph/profile.h"
#include "brim/graph/runtime/runner.h"
#include "brim/ops/creation.h"
#include "brim/ops/random.h"
#include "commands.h"

namespace brim::cli {
namespace {

using Clock = Profile::Clock;

constexpr size_t min_calls = 5;
constexpr size_t max_calls = 1'000'000;

double microseconds(Clock::duration duration) { return std::chrono::duration<double, std::micro>(duration).count(); }

/// Integers are zeros, which are valid as indices too. A free size is 1.
Tensor example_input(const detail::Array& example) {
  Ints sizes = example.sizes;
  std::ranges::replace(sizes, any_size, 1);
  return is_inexact(example.dtype) ? randn(sizes).astype(example.dtype) : zeros(sizes, example.dtype);
}

double time_call(const detail::Runner& runner, const Tensors& inputs) {
  const Clock::time_point start = Clock::now();
  runner.call(inputs);
  detail::synchronize(runner.flow().device);
  return microseconds(Clock::now() - start);
}

/// Saves the trace of one call, and returns its table.
std::string profile_call(const std::string& path, const detail::Runner& runner, const Tensors& inputs) {
  const Profile profile;
  runner.call(inputs);
  profile.save_trace(path);
  return profile.table();
}

}  // namespace

std::string bench(const BenchOptions& options) {
  check(std::isfinite(options.seconds) && options.seconds >= 0, "--seconds {} is not a duration", options.seconds);
  if (!options.profile.empty()) require_own_file(options.profile, "the model", options.model);
  const detail::Runner runner(on_device(detail::read_model(options.model).flow, options.device));
  std::string report;
  Tensors inputs;
  for (const auto& [name, value] : runner.flow().inputs) {
    inputs.push_back(example_input(runner.flow().values[value]).to(options.device));
    report += text("{}: {}\n", detail::escape_controls(name), detail::array_of(inputs.back()));
  }

  const double first = time_call(runner, inputs);
  std::vector<double> times;
  for (double total = 0; times.size() < min_calls || (total < options.seconds * 1e6 && times.size() < max_calls);) {
    total += times.emplace_back(time_call(runner, inputs));
  }
  std::ranges::sort(times);
  if (!options.profile.empty()) report += profile_call(options.profile, runner, inputs);
  return report + text("threads: {}\nfirst call, with planning: {:.4f} ms\n", get_num_threads(), first / 1e3) +
         text("{} calls: median {:.4f} ms, fastest {:.4f} ms, 90th percentile {:.4f} ms\n", times.size(),
              times[times.size() / 2] / 1e3, times.front() / 1e3, times[times.size() * 9 / 10] / 1e3);
}

}  // namespace brim::cli
