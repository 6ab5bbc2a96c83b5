#include "on_gpu.h"

#include <brim/backends/cuda/runtime/gpu.h>

#include <cstdlib>

namespace brim::testing {
namespace {

int64_t unplanned_convolutions(const StandIn& stand_in) {
  return stand_in.stand_in_count("described convolutions") - stand_in.stand_in_count("planned convolutions");
}

}  // namespace

bool is_brief() { return std::getenv("BRIM_BRIEF_TESTS") != nullptr; }

void OnGpu::SetUp() {
  ASSERT_TRUE(cuda::is_available()) << "there is no GPU: " << detail::cuda::why_unavailable();
  if (const StandIn* stand_in = StandIn::get()) unplanned_before_ = unplanned_convolutions(*stand_in);
}

void OnGpu::TearDown() {
  if (!cuda::is_available()) return;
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
  if (const StandIn* stand_in = StandIn::get()) {
    EXPECT_EQ(unplanned_convolutions(*stand_in), unplanned_before_) << "cuDNN has no plan for a convolution";
    RecordProperty("kernels", stand_in->compile_new_kernels());
  }
}

void OnGpu::expect_same(const Tensor& actual, const Tensor& expected, std::string label) {
  expectations_.push_back({actual.detach(), expected.detach(), 0, std::move(label)});
}

void OnGpu::expect_agrees(const Tensor& actual, const Tensor& expected, std::string label, DType precision) {
  expect_same(actual, expected, std::move(label));
  if (!is_inexact(actual.dtype())) return;
  expectations_.back().tolerance = std::max(rounding_tolerance(precision), rounding_tolerance(actual.dtype()));
}

void OnStandIn::SetUp() {
  ASSERT_NO_FATAL_FAILURE(OnGpu::SetUp());
  if (StandIn::get() == nullptr) GTEST_SKIP() << "this needs the stand-in, and the GPU is real";
}

int64_t OnStandIn::calls_of(const char* function, const std::function<void()>& action) {
  const int64_t before = StandIn::get()->stand_in_count(function);
  action();
  return StandIn::get()->stand_in_count(function) - before;
}

}  // namespace brim::testing
