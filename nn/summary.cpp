#include "brim/nn/summary.h"

#include <set>

#include "brim/framework/state/cell.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/util/check.h"
#include "brim/graph/trace/hybrid_cache.h"

namespace brim {
namespace {

std::string count_text(const Tensors& parameters, bool trainable_only = false) {
  int64_t count = 0;
  for (const Tensor& cell : parameters)
    count += !trainable_only || cell.requires_grad() ? detail::array_of(cell).count() : 0;
  std::string digits = std::to_string(count);
  for (auto end = std::ssize(digits) - 3; end > 0; end -= 3) digits.insert(end, ",");
  return digits;
}

/// Hooks that add a row as each call of a module ends.
class Survey {
 public:
  explicit Survey(const nn::Module& model) { add(model, ""); }
  ~Survey() {
    for (const HookHandle& hook : hooks_) hook.remove();
  }
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  std::vector<detail::SummaryRow> rows;

 private:
  void add(const nn::Module& module, const std::string& path) {
    if (!seen_.insert(&module.named_children()).second) return;
    for (const auto& [name, child] : module.named_children())
      add(*child, path.empty() ? name : text("{}.{}", path, name));
    hooks_.push_back(
        module.register_forward_hook([=, this](const nn::Module& called, const Tensors& /*inputs*/, Tensors& outputs) {
          rows.push_back({path, called.type_name(), outputs, called.parameters()});
        }));
  }

  std::vector<HookHandle> hooks_;
  std::set<const void*> seen_;
};

}  // namespace

void detail::run_without_effect(const std::function<void()>& run) {
  const auto untaped = no_grad();
  const EagerScope eager;
  CellValues::Map written;
  const CellValues scope(written, CellValues::Use::repeat);
  run();
}

std::string detail::summary_table(const std::vector<SummaryRow>& rows) {
  std::vector<std::array<std::string, 4>> cells{{"layer", "type", "output", "parameters"}};
  for (const SummaryRow& row : rows) {
    std::vector<Ints> shapes;
    for (const Tensor& output : row.outputs) {
      if (output.defined()) shapes.push_back(array_of(output).sizes);
    }
    cells.push_back({row.path, row.type, comma_separated(shapes), count_text(row.parameters)});
  }
  std::array<size_t, 4> widths{};
  for (const auto& line : cells) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string table;
  for (const auto& [path, type, shapes, count] : cells) {
    table +=
        text("{:{}}  {:{}}  {:{}}  {:>{}}\n", path, widths[0], type, widths[1], shapes, widths[2], count, widths[3]);
  }
  const Tensors& all = rows.back().parameters;
  return table + text("{} parameters, of which {} are trained", count_text(all), count_text(all, true));
}

std::string nn::summary(const Module& module, const Tensors& examples) {
  Survey survey(module);
  detail::run_without_effect([&] { module(examples); });
  return detail::summary_table(survey.rows);
}

}  // namespace brim
