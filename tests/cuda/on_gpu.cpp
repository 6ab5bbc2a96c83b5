#include "on_gpu.h"

#include <brim/ops/cuda/prelude.h>

#include <future>

#include "host_gpu.h"

namespace brim::testing {

void OnGpuOrHost::SetUp() {
  is_on_host_ = !cuda::is_available();
  if (is_on_host_) detail::cuda::substitute_gpu(&HostGpu::instance());
}

void OnGpuOrHost::TearDown() {
  const std::shared_ptr<void> restore(nullptr, [](void*) { detail::cuda::substitute_gpu(nullptr); });
  // Reading a strided tensor takes a kernel too.
  for (Expectation& entry : expectations_) {
    EXPECT_FALSE(entry.actual.device().is_cpu()) << entry.label;
    entry.actual = flatten(entry.actual).reshape(entry.actual.shape());
  }
  for (const auto& [actual, expected, tolerance, label] : std::exchange(expectations_, {})) {
    EXPECT_EQ(actual.dtype(), expected.dtype()) << label;
    const Tensor found = actual.to("cpu");
    EXPECT_TRUE(tolerance == 0 ? same(found, expected) : close(found, expected, tolerance)) << label;
  }
  cuda::synchronize();
}

void OnGpuOrHost::expect_same(const Tensor& actual, const Tensor& expected, std::string label) {
  expectations_.push_back({actual.detach(), expected.detach(), 0, std::move(label)});
}

void OnGpuOrHost::expect_agrees(const Tensor& actual, const Tensor& expected, std::string label, DType precision) {
  expect_same(actual, expected, std::move(label));
  if (!is_inexact(actual.dtype())) return;
  expectations_.back().tolerance = std::max(rounding_tolerance(precision), rounding_tolerance(actual.dtype()));
}

void OnGpu::SetUp() {
  if (!cuda::is_available()) GTEST_SKIP() << "no GPU: " << detail::cuda::why_unavailable();
}

void Compiles::SetUp() {
  if (cuda::is_available()) GTEST_SKIP() << "there is a GPU, which the host cannot stand in for as well";
  if (!detail::cuda::why_no_compiler().empty()) GTEST_SKIP() << "no NVRTC: " << detail::cuda::why_no_compiler();
  OnGpuOrHost::SetUp();
}

void Compiles::expect_compiles(const std::vector<std::string>& sources) {
  ASSERT_FALSE(sources.empty());
  const std::string unit = detail::cuda::prelude() + joined_kernels(sources);
  const auto start = [&](int architecture) {
    return std::async(std::launch::async, detail::cuda::compile, unit, architecture);
  };
  for (auto&& code : std::array{start(80), start(90)}) EXPECT_TRUE(code.get().starts_with("\177ELF"));
}

}  // namespace brim::testing
