#include <brim/graph/io/describe.h>
#include <brim/graph/io/model_file.h>
#include <brim/graph/trace/trace.h>

#include <map>

#include "testing.h"

namespace brim::testing {
namespace {

TEST(Control, ScanTakesNestedTensors) {
  const auto run = [](const Tensor& xs) {
    using Totals = std::map<std::string, Tensor>;
    const auto step = [](Totals totals, const std::pair<Tensor, Tensor>& x) {
      totals["sum"] = totals["sum"] + x.first * x.second;
      return std::pair(totals, totals["sum"]);
    };
    const auto [last, sums] = scan(step, Totals{{"sum", zeros({})}}, std::pair(xs, xs), true);
    return last.at("sum") * sums;
  };
  EXPECT_TRUE(same(run(tensor({1.0, 2.0})), tensor({25.0, 20.0})));
  const auto graph = hybridize(run);
  EXPECT_TRUE(same(graph(tensor({1.0, 2.0})), tensor({25.0, 20.0})));
  EXPECT_TRUE(same(graph(tensor({1.0, 1.0, 1.0})), tensor({9.0, 6.0, 3.0})));
}

/// The steps that Collatz's rule takes to reach 1.
Tensor collatz(const Tensor& start) {
  using State = std::pair<Tensor, Tensor>;
  const auto step = [](const State& state) {
    const auto half = [](const Tensor& n) { return floor_divide(n, 2); };
    return State(
        cond(state.first % 2 == 0, half, [](const Tensor& n) { return 3 * n + 1; }, state.first), state.second + 1);
  };
  return while_loop([](const State& state) { return state.first != 1; }, step, State(start, tensor(0))).second;
}

TEST(Control, ALoopWithABranchRunsInEveryWay) {
  Graph graph;
  const Tensor steps = collatz(graph.input("start", {}, int64));
  const auto hybridized = hybridize(collatz);
  for (const auto& [start, expected] : {std::pair(1, 0), {6, 8}, {27, 111}}) {
    EXPECT_EQ(collatz(tensor(start)).item<int>(), expected);
    EXPECT_EQ(hybridized(tensor(start)).item<int>(), expected);
    EXPECT_EQ(Executor(graph).run({{"start", tensor(start)}}, {steps})[0].item<int>(), expected);
  }
}

TEST(Control, RefusesAStepThatChangesAPlainVariable) {
  const auto run = hybridize([](const Tensor& xs) {
    double factor = 1;
    return scan([&](const Tensor& carry, const Tensor& x) { return std::pair(carry + x * factor++, x); }, xs[0], xs)
        .first;
  });
  EXPECT_TRUE(fails_with("does something else each time", [&] { run(ones({3})); }));
}

TEST(Control, GradientsPassFiniteDifferences) {
  const auto function = hybridize([](const Tensors& x) {
    const auto step = [&](const Tensor& h, const Tensor& row) {
      const Tensor next = cond(sum(row) > 0, [&] { return tanh(matmul(h, x[1]) + row); }, [&] { return h * row; });
      return std::pair(next, next);
    };
    return Tensors{scan(step, x[0][0], x[0]).second};
  });
  manual_seed(0);
  EXPECT_NO_THROW(gradcheck(function, {randn({4, 2, 3}, float64), randn({3, 3}, float64)}, {.order = 2}));
}

// The file is never rewritten: if this fails, a change has broken the files that users hold.
TEST(Control, AFileOfVersionTwoStillRuns) {
  // It has the running sums of the positive elements, times the Collatz steps of their count.
  const nn::LoadedModule model = load(data_file("format-2.brim"));
  EXPECT_TRUE(same(model(tensor({1.0, -5.0, 2.0, 4.0})), tensor({7.0, 21.0, 49.0})));
  EXPECT_TRUE(same(model(tensor({3.0, 0.5})), tensor({3.0, 3.5})));
}

TEST(Control, AFileShowsItsBodies) {
  const detail::ModelFile model = detail::read_model(data_file("format-2.brim"));
  const std::string shown = detail::describe(model.flow, model.state);
  for (const char* part :
       {"= scan(", "= while_loop(", "\n  body:\n    %0", "\n      if_false:\n", "= size_from_data("}) {
    EXPECT_NE(shown.find(part), std::string::npos) << part << " is not in\n" << shown;
  }
  EXPECT_NE(detail::to_dot(model.flow, model.state).find("subgraph cluster_"), std::string::npos);
}

Tensor nested(const Tensor& x, int depth) {
  if (depth == 0) return x + 1;
  return cond(x > 0, [&] { return nested(x, depth - 1); }, [&] { return x; });
}

TEST(Control, FilesLimitTheDepth) {
  const TemporaryFolder folder;
  const auto save = [&](int depth) {
    detail::write_model(folder / "deep",
                        {detail::trace([&](const Tensors& x) { return Tensors{nested(x[0], depth)}; }, {ones({})})});
  };
  save(detail::max_body_depth);
  EXPECT_EQ(load(folder / "deep")(ones({})).item<int>(), 2);
  EXPECT_TRUE(fails_with("the limit is 8", [&] { save(detail::max_body_depth + 1); }));
}

TEST(Control, DetectAnomalyNamesTheModule) {
  struct Log : nn::Module {
    Tensor forward(const Tensor& x) const override { return log(x); }
  };
  const nn::Sequential net{nn::ReLU(), nn::Sequential{Log()}};
  for (const bool is_hybridized : {false, true}) {
    net.hybridize(is_hybridized);
    const auto scope = detect_anomaly();
    EXPECT_TRUE(fails_with("log made an infinity (at 1.0)", [&] { net(-ones({2})); }));
  }
  EXPECT_NO_THROW(net(-ones({2})));
}

}  // namespace
}  // namespace brim::testing
