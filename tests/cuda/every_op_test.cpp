// Every operator's samples on cuda, against the CPU.

#include <brim/framework/op.h>
#include <brim/framework/util/check.h>

#include <algorithm>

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

/// The parameter lists operators.
class EveryOp : public OnGpu, public ::testing::WithParamInterface<std::vector<std::string>> {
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
    // Sizes are on the host.
    const detail::Traits traits = detail::make_op(op, {})->traits();
    if (traits.reads_only_sizes || traits.gives_size_from_data) results[0] = results[0].to("cuda");
    for (size_t i = 0; i < results.size(); ++i) {
      expect_agrees(results[i], expected[i], text("{}, result {}", label, i), precision);
    }
  }
};

TEST_P(EveryOp, FollowsTheCpu) {
  for (const std::string& op : GetParam()) {
    for (const DType precision : {float64, float32, float16, bfloat16}) {
      if (precision == float64 || precision == bfloat16 || !is_brief()) compare(op, precision, false);
      if (precision == float64 || !is_brief()) compare(op, precision, true);
    }
  }
}

/// A test for each, so that they run side by side and fail alone. The stand-in is faster with all at once.
std::vector<std::vector<std::string>> groups_of_ops() {
  if (is_brief()) return {plain_ops()};
  std::vector<std::vector<std::string>> groups;
  for (const std::string& op : plain_ops()) groups.push_back({op});
  return groups;
}

INSTANTIATE_TEST_SUITE_P(Samples, EveryOp, ::testing::ValuesIn(groups_of_ops()),
                         [](const auto& test) { return test.param.size() == 1 ? test.param[0] : "all"; });

}  // namespace
}  // namespace brim::testing
