#pragma once

#include <string>
#include <vector>

#include "brim/onnx/import.h"

namespace brim::cli {

struct RunOptions {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string device = "cpu";
};

struct InspectOptions {
  std::string model;
  bool json = false;
  bool dot = false;
  std::vector<std::string> shapes;
};

struct BenchOptions {
  std::string model;
  std::string profile;  // empty for none
  double seconds = 1;
  std::string device = "cpu";
  std::vector<std::string> shapes;
};

struct ConvertOptions {
  std::string model;
  std::string output;
  std::vector<std::string> shapes;
};

/// Refuses an output that would be written over the file `other`, which the message calls `role`.
void require_own_file(const std::string& output, std::string_view role, const std::string& other);
/// The same for a model's file, and for those that hold its weights.
void spare_model(const std::string& output, const std::string& path, const nn::LoadedModule& model);

/// From arguments such as `images=1,3,224,224`.
detail::onnx::ExampleShapes parse_shapes(const std::vector<std::string>& arguments, const nn::LoadedModule& model);

// Each returns what goes to standard output, and throws on any failure.
std::string run(const RunOptions& options);
std::string inspect(const InspectOptions& options);
std::string bench(const BenchOptions& options);
std::string convert(const ConvertOptions& options);

}  // namespace brim::cli
