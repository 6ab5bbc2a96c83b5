#include "samples.h"

#include <brim/framework/op.h>

#include <map>

namespace brim::testing {
namespace {

std::map<std::string, std::vector<std::function<Samples()>>>& makers() {
  static std::map<std::string, std::vector<std::function<Samples()>>> instance;
  return instance;
}

}  // namespace

OpSamples::OpSamples(const std::string& op, std::function<Samples()> make) { makers()[op].push_back(std::move(make)); }

std::vector<std::string> plain_ops() {
  std::vector<std::string> names = list_ops();
  std::erase_if(names, [](const std::string& name) {
    return name == "debug_print" || detail::make_op(name, {})->traits().holds_graphs;
  });
  return names;
}

std::vector<std::string> sampled_ops() {
  std::vector<std::string> names;
  names.reserve(makers().size());
  for (const auto& entry : makers()) names.push_back(entry.first);
  return names;
}

Samples samples_of(const std::string& op) {
  Samples all;
  if (!makers().contains(op)) return all;
  for (const auto& make : makers().at(op)) {
    manual_seed(0);
    const Samples part = make();
    all.valid.insert(all.valid.end(), part.valid.begin(), part.valid.end());
    all.errors.insert(all.errors.end(), part.errors.begin(), part.errors.end());
  }
  return all;
}

}  // namespace brim::testing
