#include <brim/backends/cuda/api.h>
#include <brim/framework/io/json.h>
#include <brim/graph/io/model_file.h>
#include <brim/graph/trace/trace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "testing.h"

namespace brim::testing {
namespace {

using ::testing::AssertionResult;

class Cli : public ::testing::Test {
 protected:
  Cli() {
    const TensorFunction model = [&](const Tensors& x) { return Tensors{matmul(x[0], weight)}; };
    detail::write_model(folder / "model.brim", {detail::trace(model, {ones({2, 3})}), {{"weight", weight, true}}});
    save_npy(folder / "x.npy", x);
  }

  /// Runs the command in the folder, and returns its exit status.
  int brim(const std::string& arguments, const std::string& shell_setup = "true") {
    const std::string command = "cd '" + folder.path() + "' && " + shell_setup + " && '" BRIM_CLI "' " + arguments +
                                " >'" + streams / "out" + "' 2>'" + streams / "err" + "'";
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): as a user runs it
    output = read_file(streams / "out");
    errors = read_file(streams / "err");
    return WEXITSTATUS(status);
  }

  AssertionResult prints(const std::string& arguments, const std::string& expected) {
    return AssertionResult(brim(arguments) == 0 && output.find(expected) != std::string::npos) << output << errors;
  }

  /// One line on standard error, and no file made.
  AssertionResult refuses(const std::string& arguments, const std::string& message, int expected_status = 1,
                          const std::string& shell_setup = "true") {
    const std::vector<std::string> before = folder.names();
    const int status = brim(arguments, shell_setup);
    return AssertionResult(status == expected_status && output.empty() && errors.starts_with("brim: ") &&
                           std::ranges::count(errors, '\n') == 1 && errors.find(message) != std::string::npos &&
                           folder.names() == before)
           << "status " << status << ": " << output << errors;
  }

  const TemporaryFolder folder;
  const TemporaryFolder streams;
  const Parameter weight{randn({3, 4})};
  const Tensor x = randn({500, 3});
  std::string output;
  std::string errors;
};

TEST_F(Cli, RunsAtAnotherBatchSize) {
  ASSERT_EQ(brim("run model.brim x.npy -o y.npy --threads 1"), 0) << errors;
  EXPECT_TRUE(close(load_npy(folder / "y.npy"), matmul(x, weight), 1e-6));
}

TEST_F(Cli, RunsWithSeveralInputsAndOutputs) {
  const TensorFunction model = [](const Tensors& in) { return Tensors{in[0] - in[1], in[1].astype(bfloat16)}; };
  detail::write_model(folder / "two.brim", {detail::trace(model, {x, x})});
  save_npy(folder / "ones.npy", ones_like(x));
  ASSERT_EQ(brim("run -o a.npy two.brim x.npy ones.npy -o b.npy"), 0) << errors;
  EXPECT_TRUE(same(load_npy(folder / "a.npy"), x - 1));
  EXPECT_TRUE(same(load_npy(folder / "b.npy"), ones_like(x)));
  EXPECT_TRUE(refuses("run two.brim x.npy -o a.npy -o b.npy", "each of (input0, input1), and was given 1"));
  EXPECT_TRUE(refuses("run two.brim x.npy x.npy -o a.npy", "each of (output0, output1), and was given 1"));
  EXPECT_TRUE(refuses("run two.brim x.npy x.npy -o a.npy -o a.npy", "a file of its own"));
}

TEST_F(Cli, RefusesAnOutputThatIsAnotherOfItsFiles) {
  namespace fs = std::filesystem;
  const TensorFunction model = [](const Tensors& in) { return Tensors{in[0] + 1, in[0] + 2}; };
  detail::write_model(folder / "two.brim", {detail::trace(model, {x})});
  const std::string before = read_file(folder / "two.brim");
  fs::create_symlink("two.brim", folder / "soft");
  fs::create_hard_link(folder / "two.brim", folder / "hard");
  fs::create_symlink("a.npy", folder / "dangling");
  fs::create_directory_symlink(".", folder / "here");
  for (const std::string name : {"two.brim", "./two.brim", "here/two.brim", "soft", "hard"}) {
    EXPECT_TRUE(refuses("run two.brim x.npy -o a.npy -o " + name, "is the same file as the model two.brim"));
    EXPECT_TRUE(refuses("bench two.brim --seconds 0 --profile " + name, "is the same file as the model"));
  }
  for (const std::string name : {"./a.npy", "here/a.npy", "$PWD/a.npy", "dangling"}) {
    EXPECT_TRUE(refuses("run two.brim x.npy -o a.npy -o \"" + name + '"', "is the same file as the output a.npy"));
  }
  EXPECT_TRUE(refuses("run two.brim x.npy -o a.npy -o here/x.npy", "is the same file as the input x.npy"));
  EXPECT_TRUE(refuses("run two.brim x.npy -o a.npy -o absent/b.npy", "absent/b.npy: cannot write"));
  EXPECT_EQ(read_file(folder / "two.brim"), before);
  EXPECT_TRUE(same(load_npy(folder / "x.npy"), x));
}

TEST_F(Cli, WritesToStandardOutput) {
  ASSERT_EQ(brim("run model.brim x.npy -o y.npy"), 0) << errors;
  ASSERT_EQ(brim("run model.brim x.npy -o /dev/stdout"), 0) << errors;
  EXPECT_EQ(output, read_file(folder / "y.npy"));
}

TEST_F(Cli, RefusesAWrongShapeOrDType) {
  for (const auto& [wrong, message] :
       {std::pair{ones({2, 5}), "input 'input' has shape (2, 5) and its example had (2, 3)"},
        {ones({3}), "must have 2 axes, like its example of shape (2, 3), and has shape (3,)"},
        {ones({2, 3}, float64), "model.brim on wrong.npy: input 'input' must be float32 and is float64"}}) {
    save_npy(folder / "wrong.npy", wrong);
    EXPECT_TRUE(refuses("run model.brim wrong.npy -o y.npy", message));
  }
}

TEST_F(Cli, RefusesAMissingOrTruncatedFile) {
  EXPECT_TRUE(refuses("run absent.brim x.npy -o y.npy", "absent.brim: cannot open"));
  EXPECT_TRUE(refuses("run model.brim absent.npy -o y.npy", "absent.npy: cannot open"));
  EXPECT_TRUE(refuses("run x.npy model.brim -o y.npy", "x.npy: is not a safetensors or .brim file"));
  for (const std::string name : {"x.npy", "model.brim"}) {
    const std::string whole = read_file(folder / name);
    write_file(folder / name, whole.substr(0, whole.size() - 1));
    EXPECT_TRUE(refuses("run model.brim x.npy -o y.npy", name + ": is truncated"));
  }
}

TEST_F(Cli, KeepsTheOldOutputWhenTheDiskIsFull) {
  write_file(folder / "y.npy", "old");
  // Too little for the output's 8 KB, and enough for the file that LLVM's OpenMP makes as it starts.
  EXPECT_TRUE(refuses("run model.brim x.npy -o y.npy", "y.npy: cannot write", 1, "ulimit -f 4"));
  EXPECT_EQ(read_file(folder / "y.npy"), "old");
}

TEST_F(Cli, RefusesADeviceThatItLacks) {
  if (!cuda::is_available()) {
    EXPECT_TRUE(refuses("run model.brim x.npy -o y.npy --device cuda", "cuda is not available"));
  }
  EXPECT_TRUE(refuses("run model.brim x.npy -o y.npy --device tpu", "unknown device 'tpu'"));
}

TEST_F(Cli, ExplainsItsUse) {
  EXPECT_TRUE(prints("--version", "brim 0."));
  EXPECT_TRUE(prints("--help", "inspect"));
  EXPECT_TRUE(refuses("", "run, inspect, bench or convert", 2));
  EXPECT_TRUE(refuses("train", "train", 2));
  EXPECT_TRUE(refuses("run model.brim x.npy", "--output is required", 2));
  EXPECT_TRUE(refuses("inspect model.brim --json --dot", "excludes", 2));
  EXPECT_TRUE(refuses("--threads 0 bench model.brim", "not between 1 and"));
}

TEST_F(Cli, Inspects) {
  EXPECT_TRUE(prints("inspect model.brim", "parameter weight: float32 (3, 4)\n12 numbers"));
  EXPECT_TRUE(prints("inspect model.brim", "float32 (2, 4) = matmul("));
  EXPECT_TRUE(prints("inspect model.brim --dot", "digraph brim {"));
  ASSERT_EQ(brim("inspect model.brim --json"), 0);
  EXPECT_EQ(detail::parse_json(output)["format_version"], 1);
}

TEST_F(Cli, TimesAndProfiles) {
  ASSERT_TRUE(prints("bench model.brim --seconds 0 --profile trace.json", "5 calls: median"));
  const detail::Json events = detail::parse_json(read_file(folder / "trace.json"))["traceEvents"];
  ASSERT_FALSE(events.empty());
  EXPECT_NE(output.find(events[0]["args"]["node"].get<std::string>()), std::string::npos) << output;
}

}  // namespace
}  // namespace brim::testing
