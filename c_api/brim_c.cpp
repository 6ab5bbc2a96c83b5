#include "brim/brim_c.h"

#include <algorithm>
#include <cstdio>

#include "brim/framework/plugin.h"
#include "brim/framework/runtime/shared_memory.h"
#include "brim/framework/runtime/thread_limit.h"
#include "brim/framework/util/check.h"
#include "brim/nn/loaded_module.h"
#include "brim/ops/buffer.h"

using namespace brim;
using namespace brim::detail;

struct brim_model {
  explicit brim_model(nn::LoadedModule loaded) : module(std::move(loaded)), output_names(module.output_names()) {
    shapes.reserve(module.inputs().size());
    for (const auto& [name, dtype, declared] : module.inputs()) {
      Ints& shape = shapes.emplace_back(declared.value_or(Ints()));
      std::ranges::replace(shape, any_size, -1);
      inputs.push_back({static_cast<int32_t>(dtype), declared ? static_cast<int32_t>(shape.size()) : -1, shape.data()});
    }
  }

  nn::LoadedModule module;
  std::vector<std::string> output_names;
  std::vector<Ints> shapes;
  std::vector<brim_tensor> inputs;
};

struct brim_results {
  Tensors tensors;
  std::vector<brim_tensor> views;
};

namespace {

static_assert(BRIM_COMPLEX128 + 1 == all_dtypes.size() && all_dtypes[BRIM_FLOAT32] == float32);

/// Of a fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 2048> last_c_error{};

/// Gives 0 or null in place of an exception.
template <class Work>
auto without_exceptions(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    std::snprintf(last_c_error.data(), last_c_error.size(), "%s", error.what());
  } catch (...) {
    std::snprintf(last_c_error.data(), last_c_error.size(), "a plug-in threw something that is no std::exception");
  }
  return {};
}

template <class T>
const T* required(const T* pointer, const char* what) {
  check(pointer != nullptr, "{} is null", what);
  return pointer;
}

template <class T>
const T& item_at(const std::vector<T>& items, size_t index) {
  check(index < items.size(), "the index {} is not below the count, {}", index, items.size());
  return items[index];
}

Tensor tensor_over(const brim_tensor& given, size_t index) {
  check(given.dtype >= 0 && given.dtype < std::ssize(all_dtypes), "input {}: {} is no dtype", index, given.dtype);
  check(given.rank == 0 || (given.rank > 0 && given.rank <= max_rank && given.shape != nullptr),
        "input {}: it needs a rank from 0 to {}, and a shape", index, max_rank);
  const std::string name = text("input {}", index);
  const Array array =
      foreign_array(name, given.data, {given.shape, given.shape + given.rank}, {all_dtypes[given.dtype]});
  check(std::cmp_equal(given.bytes, array.bytes()), "{}: {} takes {} bytes, and it has {}", name, array, array.bytes(),
        given.bytes);
  return borrow_or_copy(array, nullptr, false);
}

}  // namespace

const char* brim_last_error() { return last_c_error.data(); }

brim_model* brim_load(const char* path) {
  return without_exceptions([&] { return new brim_model(load(required(path, "the path"))); });
}

brim_model* brim_load_memory(const void* content, size_t bytes) {
  return without_exceptions([&] {
    return new brim_model(load(std::span(static_cast<const std::byte*>(required(content, "the content")), bytes)));
  });
}

void brim_free_model(brim_model* model) { delete model; }

int brim_load_plugin(const char* path) {
  const bool is_loaded = without_exceptions([&] {
    load_plugin(required(path, "the path"));
    return true;
  });
  return is_loaded ? 0 : -1;
}

size_t brim_input_count(const brim_model* model) { return model == nullptr ? 0 : model->inputs.size(); }
size_t brim_output_count(const brim_model* model) { return model == nullptr ? 0 : model->output_names.size(); }

const char* brim_input_name(const brim_model* model, size_t index) {
  return without_exceptions([&] { return item_at(required(model, "the model")->module.inputs(), index).name.c_str(); });
}

const brim_tensor* brim_input(const brim_model* model, size_t index) {
  return without_exceptions([&] { return &item_at(required(model, "the model")->inputs, index); });
}

const char* brim_output_name(const brim_model* model, size_t index) {
  return without_exceptions([&] { return item_at(required(model, "the model")->output_names, index).c_str(); });
}

brim_results* brim_run(const brim_model* model, const brim_tensor* inputs, size_t count, int threads) {
  return without_exceptions([&] {
    std::optional<ThreadLimit> limit;
    if (threads != 0) limit.emplace(threads);
    Tensors arguments;
    for (size_t i = 0; i < count; ++i) arguments.push_back(tensor_over(required(inputs, "the list of inputs")[i], i));
    auto results = std::make_unique<brim_results>();
    for (const Tensor& output : required(model, "the model")->module(arguments)) {
      const Tensor dense = output.readable(output.dtype());
      const Array& array =
          array_of(results->tensors.emplace_back(may_change(dense) ? copy_of(array_of(dense)) : dense));
      results->views.push_back({static_cast<int32_t>(array.dtype), array.rank(), array.sizes.data(), array.data,
                                static_cast<size_t>(array.bytes())});
    }
    return results.release();
  });
}

const brim_tensor* brim_result(const brim_results* results, size_t index) {
  return without_exceptions([&] { return &item_at(required(results, "the list of results")->views, index); });
}

void brim_free_results(brim_results* results) { delete results; }
