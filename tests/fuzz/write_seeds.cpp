// Writes the inputs that each fuzzer starts from into a folder of its name, under the one given.

#include <brim/framework/io/json.h>
#include <brim/graph/io/model_file.h>

#include <filesystem>

#include "graph/random_program.h"
#include "ops/sample_calls.h"
#include "testing.h"

namespace brim::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

struct Wrapper : nn::Module {
  explicit Wrapper(TensorFunction given) : function(std::move(given)) {}
  Tensors forward_many(const Tensors& inputs) const override { return function(inputs); }

  TensorFunction function;
};

void write_graph(const fs::path& path, const TensorFunction& function, const Tensors& inputs) {
  Wrapper(function).export_to(path, inputs);
  detail::Json graph = detail::parse_json(load_metadata(path).at(detail::graph_metadata_key));
  graph["tensors"] = detail::Json::array();
  for (const auto& [name, tensor] : load_tensors(path)) {
    const std::vector shape(tensor.sizes().begin(), tensor.sizes().end());
    graph["tensors"].push_back({{"name", name}, {"dtype", to_string(tensor.dtype())}, {"shape", shape}});
  }
  write_file(path, graph.dump());
}

void write_graphs(const fs::path& folder) {
  int count = 0;
  const auto next = [&] { return folder / std::to_string(count++); };
  for (const std::string& op : sampled_ops()) {
    for (const Sample& sample : samples_of(op).valid) {
      const Tensors inputs = in_precision(sample.inputs, count % 4 == 0 ? float64 : float32);
      write_graph(next(), [&](const Tensors& x) { return invoke(op, x, sample.attributes); }, inputs);
    }
  }
  const nn::GRU gru(2, 2);
  write_graph(next(), [&](const Tensors& x) { return gru(x); }, {ones({3, 1, 2})});
  write_graph(next(), [](const Tensors& x) { return load(data_file("format-2.brim"))(x); }, {ones({3})});
  for (uint32_t seed = 0; seed < 12; ++seed) {
    const RandomProgram program(seed);
    write_graph(next(), std::cref(program), program.images());
  }
}

void write_images(const fs::path& folder) {
  data::write_image(folder / "plain.png", rand({3, 2, 2}));
  data::write_image(folder / "deep.png", ones({2, 2, 2}, uint16));
  data::write_image(folder / "grey.jpg", rand({9, 9}));
  data::write_image(folder / "plain.jpg", rand({3, 2, 2}));
  // One entry: the orientation, a short, is 6.
  const std::string exif =
      "\xff\xe1\0\x22"
      "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  write_file(folder / "turned.jpg", read_file(folder / "plain.jpg").insert(2, exif));
}

void write_seeds(const fs::path& root) {
  const auto folder = [&](const char* name) {
    create_directories(root / name);
    return root / name;
  };
  for (const fs::path& file : fs::directory_iterator(data_file(""))) {
    if (file_size(file) > 4096 || file.extension() == ".py") continue;
    copy(file, folder(file.extension() == ".npy" ? "npy" : "safetensors"), fs::copy_options::overwrite_existing);
  }
  save_tensors(folder("safetensors") / "complex", {{"z", ones({2}, complex128)}, {"b", ones({3}, bool_)}},
               {{"k", "v"}});
  write_file(folder("shards") / "two",
             R"({"metadata": {}, "weight_map": {"x": "a.safetensors", "y": "a.safetensors"}})");
  write_file(folder("cgroup") / "both", "250000 100000:cpu,cpuacct:/a/b\n0::/c\n");
  write_file(folder("idx") / "matrix", "\0\0\x0b\x02\0\0\0\x01\0\0\0\x02\x01\x02\x03\x04"s);
  copy(data_file("checkpoint-1.ckpt"), folder("checkpoint"), fs::copy_options::overwrite_existing);
  write_images(folder("image"));
  write_graphs(folder("graph"));
}

}  // namespace
}  // namespace brim::testing

int main(int count, char** arguments) {
  if (count != 2) return 2;
  try {
    brim::testing::write_seeds(arguments[1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
