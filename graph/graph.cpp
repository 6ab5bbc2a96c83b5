#include "brim/graph/graph.h"

#include "brim/autograd/autograd.h"
#include "brim/autograd/tape.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/lru_cache.h"
#include "brim/graph/passes/passes.h"
#include "brim/graph/runtime/runner.h"
#include "brim/graph/trace/recorder.h"
#include "brim/ops/creation.h"

namespace brim {
namespace {

using namespace detail;

constexpr size_t max_fetch_lists = 32;

/// An input has no cell in which a gradient could collect.
class InputLeaf final : public Leaf {
 public:
  void accumulate(const Tensor& /*grad*/) override {}
};

bool has_input(const Dataflow& flow, const std::string& name) {
  return std::any_of(flow.inputs.begin(), flow.inputs.end(),
                     [&](const NamedValue& input) { return input.name == name; });
}

}  // namespace

Graph::Graph() : recorder_(std::make_shared<Recorder>(Recorder::Mode::by_hand)) {}

Tensor Graph::input(const std::string& name, const Ints& shape, DType dtype) const {
  check(!has_input(recorder_->flow(), name), "input: the graph already has an input '{}'", name);
  return with_history(recorder_->add_input(name, dense_array("input", dtype, Device(), shape)),
                      is_inexact(dtype) ? std::make_shared<InputLeaf>() : nullptr);
}

Tensors Graph::gradients(const Tensor& y, const Tensors& xs, const Tensor& grad_y) const {
  const TracerScope scope(recorder_.get());
  return grad({y}, xs, {grad_y.defined() ? grad_y : ones_like(y)}, true);
}

struct Executor::Cache {
  LruCache<Runner> runners{max_fetch_lists};
};

Executor::Executor(Graph graph, Device device)
    : graph_(std::move(graph)), device_(device), cache_(std::make_shared<Cache>()) {
  require_available(device);
}

Tensors Executor::run(const TensorDict& feed, const Tensors& fetch) const {
  const Dataflow& whole = graph_.recorder_->flow();
  for (const auto& [name, value] : feed) check(has_input(whole, name), "run: the graph has no input '{}'", name);
  CacheKey key;
  key.add(std::ssize(fetch));
  for (size_t i = 0; i < fetch.size(); ++i) {
    check(fetch[i].impl().tracer == graph_.recorder_, "run: fetch {} is not a value of this graph", i);
    key.add(fetch[i].value().impl().graph_value);
  }
  for (const CellValue& write : whole.writes) key.add(write.value);

  const auto runner = cache_->runners.get(key.bytes(), [&] {
    Dataflow flow = whole;
    for (const Tensor& value : fetch) flow.outputs.push_back({"fetch", value.value().impl().graph_value});
    const std::vector<bool> used = remove_dead_code(flow);
    std::erase_if(flow.inputs, [&](const NamedValue& input) { return !used[input.value]; });
    std::erase_if(flow.reads, [&](const CellValue& read) { return !used[read.value]; });
    return std::make_shared<Runner>(placed_on(std::move(flow), device_));
  });

  Tensors inputs;
  for (const NamedValue& input : runner->flow().inputs) {
    const auto given = feed.find(input.name);
    check(given != feed.end(), "run: input '{}' is needed and was not fed", input.name);
    const Ints& declared = whole.values[input.value].sizes;
    check(sizes_agree(given->second.sizes(), declared), "run: input '{}' must have shape {} and has shape {}",
          input.name, declared, given->second.sizes());
    inputs.push_back(given->second.to(device_));
  }
  const auto untaped = no_grad();
  return runner->call(inputs);
}

}  // namespace brim
