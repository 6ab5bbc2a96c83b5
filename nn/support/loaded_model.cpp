#include "brim/nn/support/loaded_model.h"

#include "brim/graph/runtime/runner.h"

namespace brim::detail {
namespace {

class SavedModel final : public LoadedModel {
 public:
  explicit SavedModel(ModelFile file) : runner_(std::move(file.flow)) {
    const Dataflow& flow = runner_.flow();
    for (const auto& [name, id] : flow.inputs) inputs.push_back({name, flow.values[id].dtype, flow.values[id].sizes});
    for (const NamedValue& output : flow.outputs) output_names.push_back(output.name);
    state = std::move(file.state);
  }

  Tensors call(const Tensors& given, const Tensors& cells, bool /*is_training*/) const override {
    CellMap replaced;
    for (size_t i = 0; i < cells.size(); ++i) {
      const Tensor& original = state[i].cell;
      if (!cells[i].is_same(original)) replaced.emplace(original.impl().cell.get(), cells[i].impl().cell.get());
    }
    return runner_.call(given, replaced);
  }

  ModelFile file(const nn::LoadedModule& /*module*/, const Tensors& cells) const override {
    ModelFile model{runner_.flow(), state};
    for (size_t i = 0; i < cells.size(); ++i) {
      const Tensor original = std::exchange(model.state[i].cell, cells[i]);
      if (original.is_same(cells[i])) continue;
      for (auto* uses : {&model.flow.reads, &model.flow.writes}) {
        for (CellValue& use : *uses) {
          if (use.cell == original.impl().cell) use.cell = cells[i].impl().cell;
        }
      }
    }
    return model;
  }

 private:
  Runner runner_;
};

}  // namespace

std::vector<std::string> LoadedModel::input_names() const {
  std::vector<std::string> names;
  for (const nn::InputInfo& input : inputs) names.push_back(input.name);
  return names;
}

std::shared_ptr<const LoadedModel> saved_model(ModelFile file) { return std::make_shared<SavedModel>(std::move(file)); }

const LoadedModel& model_of(const nn::LoadedModule& module) { return *module.model_; }

}  // namespace brim::detail
