#include <brim/graph/io/attribute_json.h>
#include <brim/graph/io/describe.h>
#include <brim/graph/io/model_file.h>
#include <brim/graph/runtime/runner.h>
#include <brim/graph/trace/trace.h>
#include <brim/ops/define.h>

#include <limits>

#include "testing.h"

namespace brim::testing {
namespace {

using detail::Json;

class ModelFiles : public ::testing::Test {
 protected:
  void save(const TensorFunction& function, const Tensors& examples, std::vector<detail::StateEntry> state = {}) {
    detail::write_model(path, {detail::trace(function, examples), std::move(state)});
  }
  Tensors run(const Tensors& inputs) { return detail::Runner(detail::read_model(path).flow).call(inputs); }

  /// Reads the weight, has a constant, and computes a size.
  void save_small_model() {
    const Parameter weight(tensor({1.0, 2.0, 3.0}));
    save(
        [&](const Tensors& x) {
          return Tensors{(x[0] * weight + tensor({4.0, 5.0, 6.0})).reshape({x[0].size(0), 1, 3})};
        },
        {ones({2, 3})}, {{"weight", weight, true}});
  }

  void edit_graph(const std::function<void(Json&)>& edit) {
    detail::Safetensors content = detail::read_safetensors(path);
    Json graph = detail::parse_json(content.metadata.at(detail::graph_metadata_key));
    edit(graph);
    content.metadata[detail::graph_metadata_key] = detail::dump_json(graph, 2);
    detail::write_safetensors(path, content);
  }

  const TemporaryFolder folder;
  const std::string path = folder / "model.brim";
};

// The file is never rewritten: if this fails, a change has broken the files that users hold.
TEST_F(ModelFiles, OfVersionOneStillRun) {
  const Tensor images = arange(32, float32).reshape({2, 1, 4, 4}) / 8 - 2;
  // By PyTorch in float64, from the file's weights: ReflectionPad2d(1), Conv2d(1, 2, 3), BatchNorm2d(2), ReLU,
  // MaxPool2d(2), Flatten, Linear(8, 3).
  const Tensor expected = tensor({{0.2532846, -0.3412611, 0.6237852}, {0.1640648, -0.249864, 0.7409433}});
  EXPECT_TRUE(close(load(data_file("format-1.brim"))(images), expected, 1e-5));
}

TEST_F(ModelFiles, RunAtAnotherSize) {
  save_small_model();
  EXPECT_TRUE(same(run({ones({1, 3})})[0], tensor({{{5.0, 7.0, 9.0}}})));
  EXPECT_EQ(run({ones({5, 3})})[0].sizes(), (Ints{5, 1, 3}));
}

TEST_F(ModelFiles, LoadHoweverTheirJsonIsLaidOut) {
  save_small_model();
  detail::Safetensors content = detail::read_safetensors(path);
  std::string& source = content.metadata.at(detail::graph_metadata_key);
  const Json graph = detail::parse_json(source);
  // As an editor on Windows would save it, with the keys the other way round.
  const std::function<std::string(const Json&)> written = [&](const Json& value) {
    if (!value.is_structured()) return value.dump();
    std::vector<std::string> parts;
    for (const auto& [key, item] : value.items()) {
      parts.push_back("\r\n\t" + (value.is_object() ? Json(key).dump() + " : " : "") + written(item));
    }
    if (value.is_array()) return "[" + comma_separated(parts) + "]";
    std::ranges::reverse(parts);
    return "{" + comma_separated(parts) + "\r\n}";
  };
  source = "\xef\xbb\xbf" + written(graph) + "\r\n";
  detail::write_safetensors(path, content);
  EXPECT_TRUE(same(run({ones({1, 3})})[0], tensor({{{5.0, 7.0, 9.0}}})));
}

TEST_F(ModelFiles, KeepTheStateInOrderAndATiedCellOnce) {
  const Parameter tied(ones({2}));
  const Buffer unused(arange(3));
  const Buffer unnamed(full({2}, 5.0));
  // The second name is the one that the unnamed cell would get.
  save([&](const Tensors& x) { return Tensors{x[0] * tied + unnamed}; }, {ones({2})},
       {{"z", tied, true}, {"brim.cell.0", unused, false}, {"a", tied, true}});
  const std::vector<detail::StateEntry> state = detail::read_model(path).state;
  ASSERT_EQ(state.size(), 3);
  EXPECT_EQ(state[0].name + " " + state[1].name + " " + state[2].name, "z brim.cell.0 a");
  EXPECT_TRUE(state[0].cell.is_same(state[2].cell));
  EXPECT_TRUE(state[0].is_parameter && !state[1].is_parameter);
  EXPECT_FALSE(state[0].cell.requires_grad());
  EXPECT_TRUE(same(state[1].cell, arange(3)));
  EXPECT_EQ(load_tensors(path).size(), 3);
  EXPECT_TRUE(same(run({ones({2})})[0], full({2}, 6.0)));
}

TEST_F(ModelFiles, KeepWritesToCells) {
  Buffer total(zeros({2}));
  save([&](const Tensors& x) { return Tensors{(total += x[0]).value()}; }, {ones({2})}, {{"total", total}});
  const detail::ModelFile model = detail::read_model(path);
  const detail::Runner runner(model.flow);
  runner.call({ones({2})});
  runner.call({ones({2})});
  EXPECT_TRUE(same(model.state[0].cell, full({2}, 2.0)));
  EXPECT_TRUE(same(total, zeros({2})));
}

TEST_F(ModelFiles, DrawFromTheProgramsGenerator) {
  const TensorFunction noisy = [](const Tensors& x) { return Tensors{x[0] + rand(x[0].shape())}; };
  save(noisy, {zeros({4})});
  manual_seed(5);
  const Tensors loaded{run({zeros({4})})[0], run({zeros({4})})[0]};
  manual_seed(5);
  for (const Tensor& draw : loaded) EXPECT_TRUE(same(draw, noisy({zeros({4})})[0]));
}

TEST_F(ModelFiles, KeepGuards) {
  save([](const Tensors& x) { return Tensors{x[0].size(0) > 2 ? x[0] : -x[0]}; }, {ones({3})});
  EXPECT_TRUE(same(run({ones({4})})[0], ones({4})));
  EXPECT_THROW(run({ones({2})}), GuardError);
}

TEST_F(ModelFiles, KeepWhereTheTapeWasOff) {
  const auto untaped_square = [](const Tensor& x) {
    const auto untaped = no_grad();
    return x * x;
  };
  save([&](const Tensors& x) { return Tensors{x[0] * untaped_square(x[0])}; }, {tensor(1.0)});
  const Tensor x = tensor(3.0).requires_grad_();
  EXPECT_EQ(grad(run({x}), {x})[0].item<float>(), 9);
}

struct Labelled {
  static constexpr std::string_view name = "test_labelled";
  static constexpr detail::Traits traits{.has_gradient = false};
  std::vector<Scalar> numbers;
  Shape sizes;
  Dim size = 3;
  Device device;

  detail::Attributes attributes() {
    return {{"numbers", &numbers}, {"sizes", &sizes}, {"size", &size}, {"device", &device}};
  }
  static detail::Outputs infer(detail::Arrays inputs) { return {inputs[0]}; }
  static std::optional<Tensors> expand(std::span<const Tensor> inputs) { return Tensors{inputs[0]}; }
};

struct Unregistered : Labelled {
  static constexpr std::string_view name = "test_unregistered";
};

BRIM_AT_STARTUP { detail::register_ops<Labelled>(); }

TEST(AttributeJson, KeepsScalarsWhole) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Labelled op{.numbers = {true, 1, 1.0, -0.0, 0.1, ~uint64_t{0}, std::numeric_limits<int64_t>::min(), infinity,
                                -infinity, std::nan(""), std::complex(1.0, 2.0), std::complex(-0.0, infinity)}};
  const std::string written = detail::dump_json(detail::attributes_to_json(detail::DefinedOp(op)));
  const detail::Node node = detail::node_from_attributes(Labelled::name, detail::parse_json(written));
  const auto& numbers = *std::get<std::vector<Scalar>*>(node.op->read_attributes()[0].member);
  ASSERT_EQ(numbers.size(), op.numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    EXPECT_EQ(numbers[i].value().index(), op.numbers[i].value().index()) << i;
    EXPECT_EQ(to_string(numbers[i]), to_string(op.numbers[i]));
  }
}

TEST(AttributeJson, PlacesComputedSizesInTheOperatorsOrder) {
  const Json given = detail::parse_json(R"({"size": {"value": 8}, "sizes": [4, {"value": 7}]})");
  const detail::Node node = detail::node_from_attributes(Labelled::name, given);
  ASSERT_EQ(node.dims.size(), 2);
  EXPECT_EQ(std::pair(node.dims[0].position, node.dims[0].value), std::pair(1, 7));
  EXPECT_EQ(std::pair(node.dims[1].position, node.dims[1].value), std::pair(2, 8));
  EXPECT_EQ(detail::dump_json(detail::attributes_to_json(*node.op, node.dims)),
            R"({"device":"cpu","numbers":[],"size":{"value":8},"sizes":[4,{"value":7}]})");
}

TEST_F(ModelFiles, LoadOnTheCpuWithDefaultsForMissingAttributes) {
  save([](const Tensors& x) { return Tensors{detail::call(Labelled{.size = 9}, {x[0]})}; }, {ones({2})});
  edit_graph([](Json& graph) { graph["nodes"][0]["attributes"] = {{"device", "cuda"}}; });
  const Json attributes = detail::attributes_to_json(*detail::read_model(path).flow.nodes[0].op);
  EXPECT_EQ(attributes["device"], "cpu");
  EXPECT_EQ(attributes["size"], 3);
}

TEST_F(ModelFiles, RefuseAnUnregisteredOperatorAtExport) {
  const TensorFunction function = [](const Tensors& x) { return Tensors{detail::call(Unregistered{}, {x[0]})}; };
  EXPECT_TRUE(fails_with("'test_unregistered' is not registered", [&] { save(function, {ones({2})}); }));
  EXPECT_TRUE(folder.names().empty());
}

TEST_F(ModelFiles, NameEachFaultInTheGraph) {
  const std::vector<std::array<const char*, 3>> faults{
      {"/format_version", "3", "has format_version 3, and this Brim reads up to 2"},
      {"/nodes", R"([{"op": "warp"}, {"op": "fold_space"}])", "does not have: 'fold_space', 'warp'"},
      {"/nodes", "{}", "field 'nodes' must be a list"},
      {"/nodes/0/inputs/0", "99", "nodes[0]: value 99 is used before it is defined"},
      {"/nodes/0/inputs/0", "0.5", "something other than a 64-bit integer"},
      {"/nodes/0/inputs", "[]", "takes at least"},
      {"/nodes/0/outputs", "[]", "has 1 outputs, and 0 are listed"},
      {"/nodes/0/outputs/0", "0", "value 0 is defined twice"},
      {"/nodes/0/attributes/colour", "1", "there is no attribute 'colour'"},
      {"/outputs/0/value", "-1", "outputs[0]: value -1"},
      {"/inputs/0/dtype", R"("float8")", "unknown dtype 'float8'"},
      {"/inputs/0/shape", "[2, -3]", "negative size"},
      {"/cells/0/tensor", R"("absent")", "no tensor 'absent'"},
      {"/reads/0/cell", "1", "there is no cell 1"},
      {"/guards", R"([{"value": 0, "expected": 1}])", "a size must be int64"},
      {"/writes", R"([{"cell": 0, "value": 0}])", "writes float32 (2, 3) to a cell of float32 (3,)"},
      {"/writes", R"([{"cell": 0, "value": null}])", "cannot be emptied"}};
  for (const auto& fault : faults) {
    save_small_model();
    edit_graph([&](Json& graph) { graph[Json::json_pointer(fault[0])] = detail::parse_json(fault[1]); });
    EXPECT_TRUE(fails_with(fault[2], [&] { detail::read_model(path); })) << fault[0];
    EXPECT_TRUE(fails_with(path, [&] { detail::read_model(path); }));
    EXPECT_THROW(detail::read_model(path), FileError);
  }
}

TEST_F(ModelFiles, HaveALimitOnNodes) {
  save_small_model();
  edit_graph([](Json& graph) { graph["nodes"] = std::vector(detail::max_model_nodes + 1, 0); });
  EXPECT_TRUE(fails_with("nodes is past the limit", [&] { detail::read_model(path); }));
}

TEST_F(ModelFiles, NeedAGraph) {
  EXPECT_TRUE(fails_with("no graph", [] { detail::read_model(data_file("mixed.safetensors")); }));
}

TEST_F(ModelFiles, StayWholeWhenTheDiskIsFull) {
  save_small_model();
  const std::string before = read_file(path);
  EXPECT_TRUE(fails_with("cannot write", [&] {
    const FileSizeLimit limit(100);
    save_small_model();
  }));
  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(folder.names().size(), 1);
}

TEST_F(ModelFiles, AreDescribedWithShapesAndEscapedNames) {
  save_small_model();
  edit_graph([](Json& graph) { graph["state"][0]["name"] = "a\"b\n"; });
  const detail::ModelFile model = detail::read_model(path);
  const std::string lines = detail::describe(model.flow, model.state);
  EXPECT_NE(lines.find(R"(%1: float32 (3,) = read(a"b\x0a))"), std::string::npos) << lines;
  EXPECT_NE(lines.find("float32 (2, 1, 3) = reshape("), std::string::npos) << lines;
  const std::string dot = detail::to_dot(model.flow, model.state);
  EXPECT_NE(dot.find(R"([label="read\na\"b\\x0a"])"), std::string::npos) << dot;
}

TEST_F(ModelFiles, AreDescribedWithoutShapesIfTheExampleCannotRun) {
  save_small_model();
  detail::Dataflow flow = detail::read_model(path).flow;
  flow.values[0].sizes = {2, 4};
  const std::string lines = detail::describe(flow);
  EXPECT_NE(lines.find(" = reshape("), std::string::npos) << lines;
  EXPECT_EQ(lines.find(") = reshape("), std::string::npos) << lines;
}

}  // namespace
}  // namespace brim::testing
