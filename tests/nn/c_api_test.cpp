#include <brim/brim_c.h>

#include <array>
#include <thread>

#include "testing.h"

namespace brim::testing {
namespace {

struct TwoResults : nn::Module {
  Tensors forward_many(const Tensors& x) const override { return {linear(x[0]).transpose(), x[0]}; }

  nn::Linear linear = add_module("linear", nn::Linear(3, 2));
};

class CApi : public ::testing::Test {
 protected:
  CApi() {
    net.export_to(folder / "net.brim", {ones({2, 3})}, {.input_names = {"x"}, .output_names = {"y", "same"}});
    const std::string content = read_file(folder / "net.brim");
    model.reset(brim_load_memory(content.data(), content.size()));
  }

  static bool reports(const char* part) { return std::string_view(brim_last_error()).find(part) != std::string::npos; }

  const TemporaryFolder folder;
  const TwoResults net;
  std::unique_ptr<brim_model, void (*)(brim_model*)> model{nullptr, brim_free_model};
  const std::array<int64_t, 2> shape{4, 3};
};

TEST_F(CApi, ListsInputsAndOutputs) {
  EXPECT_EQ(brim_input_count(model.get()), 1);
  EXPECT_STREQ(brim_input_name(model.get(), 0), "x");
  const brim_tensor* input = brim_input(model.get(), 0);
  EXPECT_EQ(input->dtype, BRIM_FLOAT32);
  EXPECT_EQ(Ints(input->shape, input->shape + input->rank), (Ints{2, 3}));
  EXPECT_EQ(brim_output_count(model.get()), 2);
  EXPECT_STREQ(brim_output_name(model.get(), 1), "same");
}

TEST_F(CApi, GivesRowMajorResultsOfTheirOwnOnEachThread) {
  const auto serve = [&] {
    const Tensor x = randn({4, 3});
    std::vector<float> buffer = x.to_vector<float>();
    const brim_tensor input{BRIM_FLOAT32, 2, shape.data(), buffer.data(), 48};
    brim_results* results = brim_run(model.get(), &input, 1, 1);
    buffer.assign(12, 0);
    for (const size_t i : {0, 1}) {
      const brim_tensor* y = brim_result(results, i);
      EXPECT_TRUE(close(from_bytes(y->data, {y->shape, y->shape + y->rank}, float32), net.forward_many({x})[i], 1e-5));
    }
    brim_free_results(results);
  };
  const std::array threads{std::jthread(serve), std::jthread(serve), std::jthread(serve)};
}

TEST_F(CApi, ReportsErrorsWithoutThrowing) {
  EXPECT_TRUE(brim_load((folder / "none.brim").c_str()) == nullptr && reports("none.brim: cannot open"));
  EXPECT_TRUE(brim_load_memory("junk", 4) == nullptr && reports("truncated"));
  EXPECT_TRUE(brim_load_plugin(nullptr) == -1 && reports("the path is null"));
  EXPECT_TRUE(brim_input(model.get(), 1) == nullptr && reports("index 1"));
  const std::array<float, 12> buffer{};
  brim_tensor input{BRIM_FLOAT32, 2, shape.data(), buffer.data(), 44};
  EXPECT_TRUE(brim_run(model.get(), &input, 1, 0) == nullptr && reports("takes 48 bytes, and it has 44"));
  input.dtype = 99;
  EXPECT_TRUE(brim_run(model.get(), &input, 1, 0) == nullptr && reports("99 is no dtype"));
  EXPECT_TRUE(brim_run(model.get(), nullptr, 0, 0) == nullptr && reports("input"));
  EXPECT_TRUE(brim_run(nullptr, nullptr, 0, 0) == nullptr && reports("the model is null"));
}

}  // namespace
}  // namespace brim::testing
