// Loads its input as an ONNX model, and traces it. Only a brim::Error may come of that.

#include <brim/brim.h>
#include <brim/framework/runtime/long_work.h>
#include <brim/framework/util/check.h>
#include <brim/onnx/import.h>

#include <algorithm>

/// A model may compute a constant of any size, which is then a MemoryError.
// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): the sanitizer's name
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1:max_allocation_size_mb=32"; }

namespace brim::testing {
namespace {

constexpr int max_graph_runs = 100;
int graph_runs_left = 0;

void load_and_trace(std::string_view bytes) {
  const nn::LoadedModule model = detail::onnx::import_bytes(bytes, {});
  Tensors inputs;
  for (const nn::InputInfo& input : model.inputs()) {
    Ints sizes = input.shape.value_or(Ints{2});
    std::ranges::replace(sizes, any_size, 2);
    inputs.push_back(detail::broadcast_zeros(sizes, input.dtype, {}));
  }
  graph_runs_left = max_graph_runs;
  detail::set_interrupt_hook([] { check(--graph_runs_left > 0, "it loops for too long"); });
  detail::trace_model(model, inputs, {});
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    load_and_trace({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

}  // namespace brim::testing
