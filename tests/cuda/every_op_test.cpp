// Every operator's samples on cuda, against the CPU.

#include <brim/framework/check.h>
#include <brim/framework/op.h>

#include <algorithm>

#include "host_gpu.h"
#include "on_gpu.h"

namespace brim::testing {
namespace {

using detail::text;

Sample converted(Sample sample, const std::string& op, DType precision, Device device) {
  sample.inputs = in_precision(sample.inputs, precision);
  const auto prototype = detail::make_op(op, {});
  // An input past these holds sizes, which are needed on the CPU.
  const size_t count = std::min<size_t>(sample.inputs.size(), prototype->traits().max_inputs);
  for (size_t i = 0; i < count; ++i) sample.inputs[i] = sample.inputs[i].to(device);
  for (const detail::Attribute& attribute : prototype->attributes()) {
    if (!std::holds_alternative<Device*>(attribute.member)) continue;
    std::erase_if(sample.attributes, [&](const auto& entry) { return entry.first == attribute.name; });
    sample.attributes.emplace_back(attribute.name, to_string(device));
  }
  return sample;
}

bool has_precision(const Sample& sample, DType precision) {
  const bool has_complex = std::ranges::any_of(sample.inputs, [](const Tensor& x) { return is_complex(x.dtype()); });
  return precision == float64 ||
         (std::ranges::any_of(sample.inputs, is_double) && !(has_complex && is_half(precision)));
}

template <class Fixture>
class EveryOp : public Fixture {
 protected:
  /// Values and gradients.
  void compare(const std::string& op, DType precision, bool hybridized) {
    const Samples samples = samples_of(op);
    for (size_t i = 0; i < samples.valid.size(); ++i) {
      if (!has_precision(samples.valid[i], precision)) continue;
      const std::string label = text("{}, sample {}, {}{}", op, i, precision, hybridized ? ", hybridized" : "");
      EXPECT_NO_THROW(compare(op, samples.valid[i], precision, hybridized, label)) << label;
    }
  }

  void compare_all_as_listed() {
    for (const std::string& op : list_ops()) {
      for (const bool hybridized : {false, true}) compare(op, float64, hybridized);
    }
  }

 private:
  void compare(const std::string& op, const Sample& listed, DType precision, bool hybridized,
               const std::string& label) {
    const auto results_on = [&](Device device, bool as_graph) {
      const Sample sample = converted(listed, op, precision, device);
      const TensorFunction function = [&](const Tensors& inputs) { return invoke(op, inputs, sample.attributes); };
      return values_and_gradients(as_graph ? hybridize(function) : function, sample.inputs);
    };
    const Tensors expected = results_on("cpu", false);
    Tensors results = results_on("cuda", hybridized);
    ASSERT_EQ(results.size(), expected.size()) << label;
    // A size is known without the GPU.
    if (detail::make_op(op, {})->traits().reads_only_sizes) results[0] = results[0].to("cuda");
    for (size_t i = 0; i < results.size(); ++i) {
      this->expect_agrees(results[i], expected[i], text("{}, result {}", label, i), precision);
    }
  }
};

using EveryOpOnGpuOrHost = EveryOp<OnGpuOrHost>;

TEST_F(EveryOpOnGpuOrHost, FollowsTheCpu) { compare_all_as_listed(); }

TEST_F(EveryOpOnGpuOrHost, FollowsTheCpuInBfloat16) {
  if (!is_on_host()) GTEST_SKIP() << "on a GPU, each operator has a test of its own for this";
  for (const std::string& op : list_ops()) compare(op, bfloat16, false);
}

using EveryOpCompiles = EveryOp<Compiles>;

TEST_F(EveryOpCompiles, ForSm80AndSm90) {
  const auto sources = HostGpu::instance().kernels_of([&] { compare_all_as_listed(); });
  forget_expectations();
  RecordProperty("kernels", static_cast<int>(sources.size()));
  expect_compiles(sources);
}

class EveryOpOnGpu : public EveryOp<OnGpu>, public ::testing::WithParamInterface<std::string> {};

TEST_P(EveryOpOnGpu, FollowsTheCpuInLowerPrecision) {
  for (const DType precision : {float32, float16, bfloat16}) {
    for (const bool hybridized : {false, true}) compare(GetParam(), precision, hybridized);
  }
}

INSTANTIATE_TEST_SUITE_P(Generic, EveryOpOnGpu, ::testing::ValuesIn(list_ops()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace brim::testing
