// What holds for every registered operator, checked on the samples that it lists.

#include <brim/graph/io/attribute_json.h>
#include <brim/graph/io/model_file.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>

#include <algorithm>

#include "layouts.h"
#include "sample_calls.h"
#include "testing.h"

namespace brim::testing {
namespace {

using detail::Array;

void expect_close(const Tensors& actual, const Tensors& expected, DType precision) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const double tolerance = std::max(rounding_tolerance(precision), rounding_tolerance(actual[i].dtype()));
    EXPECT_TRUE(close(actual[i], expected[i], tolerance)) << "result " << i;
  }
}

/// Half types compute in float32, so a result is off by no more than that and its own rounding, however small it is.
void expect_rounded_once(const Tensors& actual, const Tensors& expected, DType precision) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const DType dtype = actual[i].dtype();
    EXPECT_EQ(is_inexact(dtype), is_inexact(expected[i].dtype())) << "result " << i;
    const double last_place = precision == bfloat16 ? 0x1p-7 : precision == float16 ? 0x1p-10 : 0;
    const double sums = rounding_tolerance(float32);
    EXPECT_TRUE(allclose(actual[i].astype(expected[i].dtype()), expected[i], last_place + sums, sums, true))
        << "result " << i << "\n"
        << actual[i] << "\nexpected\n"
        << expected[i];
  }
}

void expect_same_bits(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_TRUE(same(actual[i], expected[i])) << "result " << i;
    EXPECT_TRUE(bytes_of(actual[i]) == bytes_of(expected[i])) << "result " << i << " differs in a zero or a NaN";
  }
}

class EveryOp : public ::testing::TestWithParam<std::string> {
 protected:
  static TensorFunction function_of(const Sample& sample) {
    return [&sample](const Tensors& inputs) { return invoke(GetParam(), inputs, sample.attributes); };
  }

  static void for_each_sample(const std::function<void(const Sample&)>& verify) {
    const Samples samples = samples_of(GetParam());
    for (size_t i = 0; i < samples.valid.size(); ++i) {
      SCOPED_TRACE("sample " + std::to_string(i));
      EXPECT_NO_THROW(verify(samples.valid[i]));
    }
  }

  /// Each sample as listed and in float32, which often has kernels of its own.
  static void for_each_call(const std::function<void(const TensorFunction&, const Tensors&, DType)>& verify) {
    for_each_sample([&](const Sample& sample) {
      verify(function_of(sample), sample.inputs, float64);
      if (std::ranges::none_of(sample.inputs, is_double)) return;
      SCOPED_TRACE("float32");
      verify(function_of(sample), in_precision(sample.inputs, float32), float32);
    });
  }
};

TEST(Samples, NameRegisteredOperators) {
  for (const std::string& name : sampled_ops()) EXPECT_TRUE(detail::is_registered(name)) << name;
}

TEST_P(EveryOp, HasSamples) {
  EXPECT_FALSE(samples_of(GetParam()).valid.empty()) << "list some with OpSamples, in tests/ops/";
}

/// An operator that lists none must have nothing to refuse.
TEST_P(EveryOp, RefusesItsErrorSamples) {
  const std::vector<ErrorSample> samples = samples_of(GetParam()).errors;
  for (const ErrorSample& sample : samples) {
    const TensorFunction function = [&](const Tensors& inputs) {
      return invoke(GetParam(), inputs, sample.attributes);
    };
    EXPECT_FALSE(sample.message.empty());
    EXPECT_TRUE(fails_with(sample.message, [&] { function(sample.inputs); }));
    EXPECT_TRUE(fails_with(sample.message, [&] { hybridize(function)(sample.inputs); })) << "hybridized";
  }
  if (!samples.empty()) return;
  SCOPED_TRACE("list the calls that it refuses");
  const auto op = detail::make_op(GetParam(), {});
  EXPECT_TRUE(op->attributes().empty());
  EXPECT_EQ(op->traits().max_inputs, 1);
  for (const DType dtype : all_dtypes) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{2, 3}})
      EXPECT_NO_THROW(invoke(GetParam(), {ones(shape, dtype)}));
  }
}

TEST_P(EveryOp, RefusesAWrongNumberOfInputs) {
  const detail::Traits traits = detail::make_op(GetParam(), {})->traits();
  const auto call_with = [](int count) { invoke(GetParam(), Tensors(count, values({2}))); };
  if (traits.min_inputs > 0) {
    EXPECT_TRUE(fails_with("takes at least", [&] { call_with(traits.min_inputs - 1); }));
  }
  if (traits.max_inputs != detail::Traits::unlimited) {
    const int too_many = traits.max_inputs + (traits.attribute_input.empty() ? 1 : 2);
    EXPECT_TRUE(fails_with("takes at most", [&] { call_with(too_many); }));
  }
}

TEST_P(EveryOp, GivesTheExpectedResults) {
  for_each_sample([](const Sample& sample) {
    if (!sample.expected.empty()) expect_close(function_of(sample)(sample.inputs), sample.expected, float64);
  });
}

TEST_P(EveryOp, InfersItsResult) {
  for_each_sample([](Sample sample) {
    const Tensors results = function_of(sample)(sample.inputs);
    if (const auto traits = detail::make_op(GetParam(), {})->traits(); std::ssize(sample.inputs) > traits.max_inputs) {
      sample.attributes.emplace_back(traits.attribute_input, Shape::from_tensor(sample.inputs.back()));
      sample.inputs.pop_back();
    }
    // A graph may know any part of the sizes: bit 0 frees the first axis, bit 1 the others, and bit 2 the attributes.
    for (const unsigned unknown : {0U, 1U, 2U, 3U, 4U, 5U, 7U}) {
      SCOPED_TRACE("unknown sizes " + std::to_string(unknown));
      const auto op = detail::make_op(GetParam(), sample.attributes);
      for (Dim* dim : detail::dims_of(op->attributes())) *dim = (unknown & 4U) != 0 ? Dim(any_size) : *dim;
      std::vector<Array> inputs;
      for (const Tensor& input : sample.inputs) {
        Ints sizes = input.sizes();
        for (size_t axis = 0; axis < sizes.size(); ++axis) {
          if ((unknown & (axis == 0 ? 1U : 2U)) != 0) sizes[axis] = any_size;
        }
        inputs.push_back(detail::dense_array("input", input.dtype(), Device(), sizes));
      }
      detail::Arrays::List arrays;
      for (const Array& input : inputs) arrays.push_back(&input);
      const detail::Outputs inferred = detail::infer_checked(*op, arrays);
      ASSERT_EQ(inferred.size(), results.size());
      for (size_t i = 0; i < results.size(); ++i) {
        const Ints& sizes = results[i].sizes();
        EXPECT_EQ(inferred[i].dtype, results[i].dtype());
        EXPECT_TRUE(unknown == 0 ? inferred[i].sizes == sizes : detail::sizes_agree(inferred[i].sizes, sizes))
            << "inferred " << to_string(inferred[i].sizes) << ", computed " << to_string(sizes);
      }
    }
  });
}

TEST_P(EveryOp, ReadsAnyStrides) {
  for_each_call([](const TensorFunction& function, const Tensors& inputs, DType precision) {
    const Tensors expected = function(inputs);
    for (const auto& [layout, name] : strided_layouts) {
      SCOPED_TRACE(name);
      // One more input is strided each time, so that different layouts meet too.
      Tensors strided = inputs;
      for (Tensor& input : strided) {
        input = with_layout(input, layout);
        expect_close(function(strided), expected, precision);
      }
    }
  });
}

TEST_P(EveryOp, ReadsBroadcastInputs) {
  for_each_call([](const TensorFunction& function, const Tensors& inputs, DType precision) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_inexact(inputs[i].dtype()) || inputs[i].ndim() == 0) continue;
      for (const int axis : {0, inputs[i].ndim() - 1}) {
        SCOPED_TRACE("input " + std::to_string(i) + ", axis " + std::to_string(axis));
        Tensors broadcast = inputs;
        Tensors dense = inputs;
        broadcast[i] = repeated_along(inputs[i], axis);
        dense[i] = with_layout(broadcast[i], Layout::row_major);
        expect_close(function(broadcast), function(dense), precision);
      }
    }
  });
}

TEST_P(EveryOp, LeavesItsInputsAlone) {
  for_each_call([](const TensorFunction& function, const Tensors& inputs, DType /*precision*/) {
    Tensors copies;
    for (const Tensor& input : inputs) copies.push_back(with_layout(input, Layout::row_major));
    function(copies);
    values_and_gradients(function, copies);
    expect_same_bits(copies, inputs);
  });
}

TEST_P(EveryOp, FollowsFloat64InLowerPrecision) {
  int checked = 0;
  for_each_sample([&](const Sample& sample) {
    if (std::ranges::none_of(sample.inputs, is_double)) return;
    ++checked;
    const TensorFunction function = function_of(sample);
    const bool has_complex = std::ranges::any_of(sample.inputs, [](const Tensor& x) { return is_complex(x.dtype()); });
    for (const DType dtype : {float32, float16, bfloat16}) {
      if (has_complex && is_half(dtype)) continue;
      SCOPED_TRACE(to_string(dtype));
      // The reference starts from the rounded inputs, so that only the operator's own error counts.
      const Tensors narrow = in_precision(sample.inputs, dtype);
      Tensors wide;
      for (size_t i = 0; i < narrow.size(); ++i) wide.push_back(narrow[i].astype(sample.inputs[i].dtype()));
      const Tensors results = function(narrow);
      expect_rounded_once(results, function(wide), dtype);
      // Its incoming gradients are rounded alike, too.
      const TensorFunction rounded = [&](const Tensors& inputs) {
        Tensors outputs = function(inputs);
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i].astype(results[i].dtype());
        return outputs;
      };
      expect_close(values_and_gradients(function, narrow), values_and_gradients(rounded, wide), dtype);
    }
  });
  if (checked > 0) return;
  EXPECT_FALSE(detail::make_op(GetParam(), {})->is_differentiable()) << "no sample is float64 or complex128";
  GTEST_SKIP() << "it takes no floating input";
}

TEST_P(EveryOp, HasFirstAndSecondGradients) {
  if (!detail::make_op(GetParam(), {})->is_differentiable()) GTEST_SKIP() << "it is not differentiable";
  int checked = 0;
  for_each_sample([&](const Sample& sample) {
    const auto is_too_coarse = [](const Tensor& x) { return is_inexact(x.dtype()) && !is_double(x); };
    const Tensors outputs = function_of(sample)(sample.inputs);
    if (std::ranges::none_of(sample.inputs, is_double) || std::ranges::none_of(outputs, is_double)) return;
    if (std::ranges::any_of(outputs, is_too_coarse)) return;
    ++checked;
    gradcheck(function_of(sample), sample.inputs, {.order = 2});
  });
  EXPECT_GT(checked, 0) << "no sample goes from and to float64 or complex128";
}

TEST_P(EveryOp, IsTheSameHybridized) {
  for_each_call([](const TensorFunction& function, const Tensors& inputs, DType precision) {
    const Tensors eager = values_and_gradients(function, inputs);
    for (const bool exact : {true, false}) {
      SCOPED_TRACE(exact ? "exact" : "default");
      const TensorFunction hybridized = hybridize(function, exact);
      const Tensors results = values_and_gradients(hybridized, inputs);
      exact ? expect_same_bits(results, eager) : expect_close(results, eager, precision);
      // With no gradient to compute, the plan is another.
      const Tensors outputs = hybridized(inputs);
      exact ? expect_same_bits(outputs, function(inputs)) : expect_close(outputs, function(inputs), precision);
    }
  });
}

TEST_P(EveryOp, IsTheSameUnderVmap) {
  if (GetParam() == "uniform" || GetParam() == "size_from_data")
    GTEST_SKIP() << "vmap changes or refuses it on purpose";
  for_each_sample([&](const Sample& sample) {
    const auto op = detail::make_op(GetParam(), sample.attributes);
    const size_t count = std::min<size_t>(sample.inputs.size(), op->traits().max_inputs);
    const bool draws =
        std::ranges::any_of(sample.attributes, [](const auto& entry) { return entry.first == "dropout"; });
    // Each input in turn has two samples, and then all of them.
    for (size_t turn = 0; turn <= count && count > 0 && !draws; ++turn) {
      SCOPED_TRACE("mapped input " + std::to_string(turn));
      Tensors others = sample.inputs;
      Tensors batches = sample.inputs;
      std::vector<std::optional<int64_t>> axes(batches.size());
      for (size_t i = 0; i < count; ++i) {
        if (i != turn && turn != count) continue;
        if (is_inexact(others[i].dtype())) others[i] = others[i] * 0.75;
        batches[i] = stack({batches[i], others[i]});
        axes[i] = 0;
      }
      Tensors expected = function_of(sample)(sample.inputs);
      const Tensors second = function_of(sample)(others);
      for (size_t i = 0; i < expected.size(); ++i) expected[i] = stack({expected[i], second[i]});
      expect_close(detail::vmap_flat(function_of(sample), batches, axes, 0), expected, float64);
    }
  });
}

TEST_P(EveryOp, IsTheSameExportedAndLoaded) {
  const TemporaryFolder folder;
  for_each_sample([&](const Sample& sample) {
    detail::write_model(folder / "op.brim", {detail::trace(function_of(sample), sample.inputs)});
    const detail::Runner loaded(detail::read_model(folder / "op.brim").flow, true);
    expect_same_bits(loaded.call(sample.inputs), function_of(sample)(sample.inputs));
  });
}

TEST_P(EveryOp, KeepsItsAttributesInJson) {
  const auto verify = [](const AttributeValues& attributes) {
    const auto op = detail::make_op(GetParam(), attributes);
    const detail::Json written = detail::attributes_to_json(*op);
    EXPECT_EQ(written.size(), op->attributes().size()) << "two attributes share a name";
    const detail::Node read = detail::node_from_attributes(GetParam(), detail::parse_json(detail::dump_json(written)));
    EXPECT_EQ(detail::dump_json(detail::attributes_to_json(*read.op)), detail::dump_json(written));
  };
  verify({});
  for_each_sample([&](const Sample& sample) { verify(sample.attributes); });
}

// GoogleTest evaluates the list from `main`, when every operator has registered.
INSTANTIATE_TEST_SUITE_P(Generic, EveryOp, ::testing::ValuesIn(plain_ops()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace brim::testing
