// Makes up inputs for a model, to trace it with.

#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/runtime/runner.h"
#include "brim/onnx/imported_model.h"
#include "brim/ops/creation.h"

namespace brim::detail::onnx {
namespace {

// Not 1, on which models tend to branch, and a multiple of the strides that image models have in all.
constexpr int64_t example_batch = 2;
constexpr int64_t example_size = 64;

class Examples {
 public:
  Examples(const std::vector<DeclaredInput>& inputs, const ExampleShapes& given) : inputs_(inputs), given_(given) {
    for (const DeclaredInput& input : inputs) {
      check(input.shape || given.contains(input.name), "the model does not say how many axes '{}' has; give --shape",
            input.name);
      if (!input.shape || !given.contains(input.name)) continue;
      for (size_t axis = 0; axis < std::min(input.shape->size(), given.at(input.name).size()); ++axis)
        sizes_[key_of(input, axis)] = given.at(input.name)[axis];
    }
    for (const DeclaredInput& input : inputs) {
      for (size_t axis = 0; !given.contains(input.name) && axis < input.shape->size(); ++axis) {
        if ((*input.shape)[axis].size < 0 &&
            sizes_.emplace(key_of(input, axis), axis == 0 ? example_batch : example_size).second)
          guessed.emplace_back(key_of(input, axis), text("axis {} of '{}'", axis, input.name));
      }
    }
  }

  /// With twice the size for one key.
  Tensors make(std::string_view doubled = {}) const {
    Tensors examples;
    for (const DeclaredInput& input : inputs_) {
      Ints shape = given_.contains(input.name) ? given_.at(input.name) : Ints();
      for (size_t axis = 0; !given_.contains(input.name) && axis < input.shape->size(); ++axis) {
        const std::string key = key_of(input, axis);
        shape.push_back((*input.shape)[axis].size >= 0 ? (*input.shape)[axis].size
                                                       : sizes_.at(key) * (key == doubled ? 2 : 1));
      }
      examples.push_back(ones(shape, input.dtype));
    }
    return examples;
  }

  /// Each key, with where it first stands.
  std::vector<std::pair<std::string, std::string>> guessed;

 private:
  /// Free axes of one name get one size.
  static std::string key_of(const DeclaredInput& input, size_t axis) {
    const std::string& name = (*input.shape)[axis].name;
    return name.empty() ? text("{} {}", axis, input.name) : "=" + name;
  }

  const std::vector<DeclaredInput>& inputs_;
  const ExampleShapes& given_;
  std::map<std::string, int64_t> sizes_;
};

bool fails_a_guard(const Runner& runner, const Tensors& inputs) {
  try {
    const auto untaped = no_grad();
    runner.call(inputs);
  } catch (const ValueError& error) {
    // Any other error is one that the model itself would give.
    return dynamic_cast<const GuardError*>(&error) != nullptr;
  }
  return false;
}

}  // namespace

ModelFile trace_with_examples(const nn::LoadedModule& module, const ExampleShapes& shapes) {
  const std::vector<std::string> names = module.input_names();
  const Examples examples(ImportedModel::of(module).model.inputs, shapes);
  const Tensors inputs = examples.make();
  try {
    ModelFile model = trace_model(module, inputs, {});
    const Runner runner(model.flow);
    for (const auto& [key, place] : examples.guessed)
      check(!fails_a_guard(runner, examples.make(key)), "the file can serve only one size on {}, so choose it", place);
    return model;
  } catch (const ValueError& error) {
    std::vector<std::string> tried;
    for (size_t i = 0; i < inputs.size(); ++i) tried.push_back(text("{} {}", names[i], inputs[i].sizes()));
    fail("{}. The example inputs were {}; --shape gives others", error.what(), comma_separated(tried));
  }
}

}  // namespace brim::detail::onnx
