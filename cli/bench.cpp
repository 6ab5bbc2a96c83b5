#include <algorithm>
#include <cmath>

#include "brim/framework/backend.h"
#include "brim/framework/runtime/threads.h"
#include "brim/framework/util/check.h"
#include "brim/graph/io/describe.h"
#include "brim/graph/profile.h"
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
Tensor example_input(const nn::InputInfo& input, const detail::onnx::ExampleShapes& given) {
  check(input.shape || given.contains(input.name), "the model does not say how many axes '{}' has; give --shape",
        input.name);
  Ints sizes = given.contains(input.name) ? given.at(input.name) : *input.shape;
  std::ranges::replace(sizes, any_size, 1);
  return is_inexact(input.dtype) ? randn(sizes).astype(input.dtype) : zeros(sizes, input.dtype);
}

double time_call(const nn::LoadedModule& model, const Tensors& inputs, Device device) {
  const Clock::time_point start = Clock::now();
  model(inputs);
  detail::synchronize(device);
  return microseconds(Clock::now() - start);
}

/// Saves the trace of one call, and returns its table.
std::string profile_call(const std::string& path, const nn::LoadedModule& model, const Tensors& inputs) {
  const Profile profile;
  model(inputs);
  profile.save_trace(path);
  return profile.table();
}

}  // namespace

std::string bench(const BenchOptions& options) {
  check(std::isfinite(options.seconds) && options.seconds >= 0, "--seconds {} is not a duration", options.seconds);
  const Device device(options.device);
  detail::require_available(device);
  const nn::LoadedModule model = load(options.model);
  if (!options.profile.empty()) spare_model(options.profile, options.model, model);
  model.to(device);
  const auto shapes = parse_shapes(options.shapes, model);
  std::string report;
  Tensors inputs;
  for (const nn::InputInfo& input : model.inputs()) {
    inputs.push_back(example_input(input, shapes).to(device));
    report += text("{}: {}\n", detail::escape_controls(input.name), detail::array_of(inputs.back()));
  }

  const double first = time_call(model, inputs, device);
  std::vector<double> times;
  for (double total = 0; times.size() < min_calls || (total < options.seconds * 1e6 && times.size() < max_calls);) {
    total += times.emplace_back(time_call(model, inputs, device));
  }
  std::ranges::sort(times);
  if (!options.profile.empty()) report += profile_call(options.profile, model, inputs);
  return report + text("threads: {}\nfirst call, with planning: {:.4f} ms\n", get_num_threads(), first / 1e3) +
         text("{} calls: median {:.4f} ms, fastest {:.4f} ms, 90th percentile {:.4f} ms\n", times.size(),
              times[times.size() / 2] / 1e3, times.front() / 1e3, times[times.size() * 9 / 10] / 1e3);
}

}  // namespace brim::cli
