#pragma once

#include <string>
#include <vector>

#include "brim/graph/dataflow.h"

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
};

struct BenchOptions {
  std::string model;
  std::string profile;  // empty for none
  double seconds = 1;
  std::string device = "cpu";
};

/// Refuses an output that would be written over the file `other`, which the message calls `role`.
void require_own_file(const std::string& output, std::string_view role, const std::string& other);

/// A model's graph, and its weights, moved to `device`.
detail::Dataflow on_device(detail::Dataflow flow, Device device);

// Each returns what goes to standard output, and throws on any failure.
std::string run(const RunOptions& options);
std::string inspect(const InspectOptions& options);
std::string bench(const BenchOptions& options);

}  // namespace brim::cli
