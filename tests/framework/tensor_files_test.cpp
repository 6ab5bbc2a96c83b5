#include <limits>

#include "testing.h"

namespace brim::testing {
namespace {

Tensor grid(DType dtype) { return arange(6).reshape({2, 3}).astype(dtype); }

TEST(Npy, ReadsWhatNumPyWrote) {
  EXPECT_TRUE(same(load_npy(data_file("float32.npy")), grid(float32)));
  EXPECT_TRUE(same(load_npy(data_file("fortran.npy")), grid(int16)));
  EXPECT_TRUE(same(load_npy(data_file("big_endian.npy")), grid(complex64) * std::complex(1.0, 2.0)));
  EXPECT_TRUE(same(load_npy(data_file("version_2.npy")), grid(int64) > 2));
  EXPECT_TRUE(same(load_npy(data_file("scalar.npy")), tensor(std::numeric_limits<uint64_t>::max(), uint64)));
}

TEST(Npy, WritesWhatNumPyWrites) {
  const TemporaryFolder folder;
  for (const char* name : {"float32.npy", "scalar.npy"}) {
    save_npy(folder / name, load_npy(data_file(name)));
    EXPECT_EQ(read_file(folder / name), read_file(data_file(name)));
  }
}

TEST(Npy, KeepsEveryDTypeThatNumPyHas) {
  const TemporaryFolder folder;
  for (const DType dtype : all_dtypes) {
    if (dtype == bfloat16) continue;
    for (const Tensor& x : {grid(dtype).transpose(), zeros({0, 2}, dtype), ones({3}, dtype)}) {
      save_npy(folder / "x.npy", x);
      EXPECT_TRUE(same(load_npy(folder / "x.npy"), x));
    }
  }
  EXPECT_TRUE(fails_with("no bfloat16", [&] { save_npy(folder / "x.npy", grid(bfloat16)); }));
}

TEST(Npy, SaysWhatElseAFileIs) {
  EXPECT_TRUE(fails_with("dtype '<U1'", [] { load_npy(data_file("strings.npy")); }));
  EXPECT_TRUE(fails_with("is not a .npy file", [] { load_npy(data_file("mixed.safetensors")); }));
}

TEST(Safetensors, ReadsWhatTheReferenceLibraryWrote) {
  const detail::Safetensors content = detail::read_safetensors(data_file("mixed.safetensors"));
  EXPECT_EQ(content.tensors.size(), 4);
  EXPECT_TRUE(same(content.tensors.at("half"), grid(float16)));
  EXPECT_TRUE(same(content.tensors.at("count"), tensor(-7)));
  EXPECT_TRUE(same(content.tensors.at("empty"), zeros({0, 3})));
  EXPECT_TRUE(same(content.tensors.at("mask"), grid(int64) > 2));
  EXPECT_EQ(content.metadata.at("note"), "made by safetensors");
}

TEST(Safetensors, KeepsEveryDType) {
  const TemporaryFolder folder;
  TensorDict tensors{{"a \"cell\" named ü", Parameter(grid(float32))}};
  for (const DType dtype : all_dtypes) tensors[to_string(dtype)] = grid(dtype).transpose();
  save_tensors(folder / "all", tensors);
  const TensorDict loaded = load_tensors(folder / "all");
  EXPECT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) EXPECT_TRUE(same(loaded.at(name), tensor)) << name;
}

TEST(Safetensors, RefusesAHeaderThatDoesNotMatchItsData) {
  const TemporaryFolder folder;
  const auto refuses = [&](const std::string& entry, const std::string& message) {
    const std::string header = R"({"x":)" + entry + "}";
    write_file(folder / "x", static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string(8, '\0'));
    return fails_with(message, [&] { load_tensors(folder / "x"); });
  };
  EXPECT_TRUE(refuses(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})", "do not span"));
  EXPECT_TRUE(refuses(R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})", "negative size"));
  EXPECT_TRUE(refuses(R"({"dtype":"F32","shape":[1],"data_offsets":[4,8]})", "starts at 4"));
  EXPECT_TRUE(refuses(R"({"dtype":"F32","shape":[1],"data_offsets":[0,4]})", "4 bytes follow"));
  EXPECT_TRUE(refuses(R"({"dtype":"F8_E4M3","shape":[8],"data_offsets":[0,8]})", "F8_E4M3 is not supported"));
  EXPECT_TRUE(refuses(R"({"dtype":"F32",)", "malformed"));
}

struct Format {
  const char* name;
  void (*save)(const std::string&, const Tensor&);
  Tensor (*load)(const std::string&);
};

class TensorFile : public ::testing::TestWithParam<Format> {
 protected:
  const TemporaryFolder folder;
  const std::string path = folder / "x";
};

TEST_P(TensorFile, IsRefusedWhenMissing) {
  EXPECT_TRUE(fails_with(path + ": cannot open: No such file", [&] { GetParam().load(path); }));
  EXPECT_TRUE(fails_with("not a regular file", [&] { GetParam().load(folder.path()); }));
  EXPECT_TRUE(fails_with("cannot write: No such file", [&] { GetParam().save(path + "/y", grid(int8)); }));
}

TEST_P(TensorFile, IsRefusedWhenCutAnywhere) {
  GetParam().save(path, grid(float32));
  const std::string whole = read_file(path);
  for (size_t size = 0; size < whole.size(); ++size) {
    write_file(path, whole.substr(0, size));
    EXPECT_TRUE(fails_with(path + ": is truncated", [&] { GetParam().load(path); })) << size;
  }
}

TEST_P(TensorFile, StaysWholeWhenTheDiskIsFull) {
  GetParam().save(path, grid(float32));
  const auto save_too_much = [&] {
    const FileSizeLimit limit(1000);
    GetParam().save(path, zeros({1000}));
  };
  EXPECT_TRUE(fails_with(path + ": cannot write", save_too_much));
  EXPECT_TRUE(same(GetParam().load(path), grid(float32)));
  EXPECT_EQ(folder.names(), std::vector<std::string>{"x"});
}

void save_one(const std::string& path, const Tensor& x) { save_tensors(path, {{"x", x}}); }
Tensor load_one(const std::string& path) { return load_tensors(path).at("x"); }

INSTANTIATE_TEST_SUITE_P(Each, TensorFile,
                         ::testing::Values(Format{"npy", save_npy, load_npy},
                                           Format{"safetensors", save_one, load_one}),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace brim::testing
