// Every operator's samples on the GPU, against the CPU.

#include <brim/framework/op.h>

#include <algorithm>
#include <set>

#include "on_gpu.h"
#include "ops/samples.h"

namespace brim::testing {
namespace {

/// These have no CUDA kernel, so they must refuse. Only a call that comes down to a view may succeed.
const std::set<std::string> cpu_only{"adaptive_avg_pool",
                                     "adaptive_avg_pool_gradient",
                                     "avg_pool",
                                     "avg_pool_gradient",
                                     "convolution",
                                     "conv_transpose",
                                     "conv_weight_gradient",
                                     "matmul",
                                     "max_pool",
                                     "pad",
                                     "pad_gradient",
                                     "resize",
                                     "resize_gradient",
                                     "scatter_add",
                                     "take_along_axis"};

bool is_double(const Tensor& x) { return real_dtype(x.dtype()) == float64; }

Sample converted(Sample sample, const std::string& op, DType precision, Device device) {
  for (Tensor& input : sample.inputs) {
    if (is_double(input) && precision != float64)
      input = input.astype(is_complex(input.dtype()) ? complex64 : precision);
    input = input.to(device);
  }
  const auto prototype = detail::make_op(op, {});
  for (const detail::Attribute& attribute : prototype->attributes()) {
    if (!std::holds_alternative<Device*>(attribute.member)) continue;
    std::erase_if(sample.attributes, [&](const auto& entry) { return entry.first == attribute.name; });
    sample.attributes.emplace_back(attribute.name, to_string(device));
  }
  return sample;
}

/// The outputs, then the gradient of each inexact input. The incoming gradients are the same on every call.
Tensors values_and_gradients(const TensorFunction& function, Tensors inputs) {
  Tensors leaves;
  for (Tensor& input : inputs) {
    if (is_inexact(input.dtype())) leaves.push_back(input = input.detach().requires_grad_());
  }
  Tensors results = function(inputs);
  manual_seed(1);
  Tensors outputs;
  Tensors incoming;
  for (const Tensor& output : results) {
    if (!output.requires_grad()) continue;
    outputs.push_back(output);
    const Tensor noise = is_complex(output.dtype()) ? complex_values(output.shape()) : values(output.shape());
    incoming.push_back(noise.astype(output.dtype()).to(output.device()));
  }
  if (outputs.empty()) return results;
  for (const Tensor& gradient : grad(outputs, leaves, incoming)) results.push_back(gradient);
  return results;
}

class EveryOpOnGpu : public OnGpu, public ::testing::WithParamInterface<std::string> {
 protected:
  static TensorFunction function_of(const Sample& sample) {
    return [&sample](const Tensors& inputs) { return invoke(GetParam(), inputs, sample.attributes); };
  }

  static void compare(const Sample& listed, DType precision, bool hybridized) {
    const Sample on_cpu = converted(listed, GetParam(), precision, "cpu");
    const Sample on_gpu = converted(listed, GetParam(), precision, "cuda");
    const Tensors expected = values_and_gradients(function_of(on_cpu), on_cpu.inputs);
    const TensorFunction function = hybridized ? TensorFunction(hybridize(function_of(on_gpu))) : function_of(on_gpu);
    Tensors results;
    try {
      results = values_and_gradients(function, on_gpu.inputs);
    } catch (const Error& error) {
      const bool refused = std::string_view(error.what()).ends_with("there is no kernel for device cuda");
      EXPECT_TRUE(refused && cpu_only.contains(GetParam())) << error.what();
      return;
    }
    ASSERT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      // A size is known without the GPU.
      EXPECT_EQ(results[i].device().is_cpu(), GetParam() == "size" && i == 0) << "result " << i;
      EXPECT_TRUE(agrees(results[i], expected[i], rounding_tolerance(precision))) << "result " << i;
    }
  }
};

TEST_P(EveryOpOnGpu, FollowsTheCpuOrRefuses) {
  const Samples samples = samples_of(GetParam());
  for (size_t i = 0; i < samples.valid.size(); ++i) {
    const Sample& sample = samples.valid[i];
    const bool has_complex = std::ranges::any_of(sample.inputs, [](const Tensor& x) { return is_complex(x.dtype()); });
    for (const DType precision : {float64, float32, float16, bfloat16}) {
      if (precision != float64 && std::ranges::none_of(sample.inputs, is_double)) continue;
      if (has_complex && is_half(precision)) continue;
      for (const bool hybridized : {false, true}) {
        SCOPED_TRACE("sample " + std::to_string(i) + ", " + to_string(precision) + (hybridized ? ", hybridized" : ""));
        EXPECT_NO_THROW(compare(sample, precision, hybridized));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Generic, EveryOpOnGpu, ::testing::ValuesIn(list_ops()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace brim::testing
