// Loads its input as an ONNX model, and traces it. Only a brim::Error may come of that.

#include <brim/brim.h>
#include <brim/framework/runtime/long_work.h>
#include <brim/framework/util/check.h>
#include <brim/onnx/converter.h>
#include <brim/onnx/import.h>
#include <brim/onnx/wire.h>

#include <algorithm>
#include <random>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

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

/// Changes one field, at any depth, since changing bytes seldom leaves the lengths right.
std::string mutated(std::string_view bytes, std::mt19937& random) {
  using namespace detail::onnx;
  static const std::vector<std::string> operators = imported_operators();
  if (std::ranges::binary_search(operators, bytes)) return operators[random() % operators.size()];
  std::vector<Message::Field> fields;
  try {
    Message(bytes).for_each([&](const Message::Field& field) { fields.push_back(field); });
  } catch (const ValueError&) {
    fields.clear();
  }
  if (fields.empty() || random() % 16 == 0) {
    std::string changed = std::string(bytes) + std::string(8, 0);
    changed.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(changed.data()), bytes.size(), changed.size()));
    return changed;
  }
  // Of two, the larger, which has more to change.
  const auto& [number, is_varint, varint, content, whole] =
      std::max(fields[random() % fields.size()], fields[random() % fields.size()],
               [](const auto& a, const auto& b) { return a.whole.size() < b.whole.size(); });
  std::string field;
  if (random() % 6 == 0) {
    field = random() % 2 == 0 ? "" : std::string(whole) + std::string(whole);
  } else if (is_varint) {
    const std::array<uint64_t, 8> numbers{0, 1, varint + 1, varint - 1, random() % 20, -1UL, 1UL << 40, 1UL << 63};
    field = field_header(number, numbers[random() % numbers.size()]);
    field[0] &= ~7;  // the wire type of a number
  } else {
    const std::string inner = mutated(content, random);
    field = field_header(number, inner.size()) + inner;
  }
  return std::string(bytes).replace(whole.data() - bytes.data(), whole.size(), field);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  return mutated({reinterpret_cast<const char*>(data), size}, random).copy(reinterpret_cast<char*>(data), most);
}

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
