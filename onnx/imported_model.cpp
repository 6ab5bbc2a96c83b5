#include "brim/onnx/imported_model.h"

#include "brim/framework/io/file.h"
#include "brim/framework/state/grad_mode.h"
#include "brim/framework/tensor_impl.h"
#include "brim/framework/tracing.h"
#include "brim/onnx/interpreter.h"
#include "brim/onnx/reader.h"
#include "brim/onnx/weights.h"
#include "brim/ops/shape/sizes.h"

namespace brim::detail::onnx {
namespace {

constexpr size_t max_name_parts = 33;

/// Dots in a weight's name make submodules, so that the name is its key in `state_dict`.
class Paths {
 public:
  explicit Paths(const ImportOptions& options) : options_(options) {}

  std::string add(std::string_view name) {
    std::string path;
    for (size_t parts = 1;; ++parts) {
      const size_t dot = parts < max_name_parts ? name.find('.') : std::string_view::npos;
      std::string part(name.substr(0, dot));
      std::ranges::replace(part, '.', '_');
      const bool is_last = dot == std::string_view::npos;
      const auto is_taken = [&] {
        if (part.empty() || (options_.is_reserved && options_.is_reserved(part, parts == 1))) return true;
        const auto known = is_cell_.find(path + part);
        return known != is_cell_.end() && (is_last || known->second);
      };
      for (int tries = 0; is_taken(); ++tries) part += tries < 4 ? "_" : text("_{}", is_cell_.size());
      is_cell_[path += part] = is_last;
      if (is_last) return path;
      path += '.';
      name.remove_prefix(dot + 1);
    }
  }

 private:
  const ImportOptions& options_;
  std::map<std::string, bool> is_cell_;
};

void require_declared(const DeclaredInput& declared, const Tensor& x) {
  check<TypeError>(x.dtype() == declared.dtype, "the input '{}' must be {}, and is {}", declared.name, declared.dtype,
                   x.dtype());
  if (!declared.shape) return;
  bool fits = x.ndim() == std::ssize(*declared.shape);
  // A model of fixed sizes may rely on them unseen, so under a trace these comparisons are wanted as guards.
  for (int axis = 0; axis < x.ndim() && fits; ++axis) {
    const int64_t size = (*declared.shape)[axis].size;
    fits = size < 0 || is_same_size(x.size(axis), size);
  }
  if (!fits)
    fail("the input '{}' must have shape {}, and has {}", declared.name, to_string(*declared.shape), array_of(x).sizes);
}

nn::LoadedModule import_from(const InputFile& file, const ImportOptions& options) {
  file.require(file.size() < int64_t{1} << 31, "is past protobuf's limit of 2 GiB, so it is no ONNX model");
  try {
    const auto imported = std::make_shared<const ImportedModel>(ModelBytes(file), options);
    nn::LoadedModule module(imported, file.path());
    module.train(imported->model.is_training);
    return module;
  } catch (const UnsupportedError&) {
    throw;
  } catch (const MemoryError&) {
    throw;
  } catch (const Error& error) {
    fail<FileError>("{}: cannot be read: {}", file.path(), error.what());
  }
}

}  // namespace

std::string to_string(const std::vector<DeclaredInput::Axis>& shape) {
  std::vector<std::string> sizes;
  for (const auto& [size, name] : shape) sizes.push_back(size >= 0 ? text("{}", size) : name.empty() ? "?" : name);
  return text("({})", comma_separated(sizes));
}

ImportedModel::ImportedModel(const ModelBytes& bytes, const ImportOptions& options)
    : source{.initializers = options.initializers} {
  const TracerScope untraced(nullptr);
  model = read_graphs(bytes, options.path, source);
  Paths paths(options);
  for (const auto& [id, is_parameter] : find_weights(model)) {
    const Tensor& value = model.constants[id];
    state.push_back(
        {paths.add(model.names[id]), is_parameter ? Tensor(Parameter(value)) : Tensor(Buffer(value)), is_parameter});
    cell_ids_.push_back(id);
  }
  find_modes(model);
  for (const DeclaredInput& input : model.inputs) {
    inputs.push_back({input.name, input.dtype, {}});
    if (input.shape) inputs.back().shape.emplace();
    for (const auto& axis : input.shape.value_or(std::vector<DeclaredInput::Axis>()))
      inputs.back().shape->push_back(axis.size < 0 ? any_size : axis.size);
  }
  output_names = model.output_names;
}

Tensors ImportedModel::call(const Tensors& given, const Tensors& cells, bool is_training) const {
  if (given.size() != inputs.size())
    fail("the model takes the inputs ({}), and got {}", comma_separated(input_names()), given.size());
  const auto symbolic = std::ranges::find_if(given, is_symbolic);
  const TracerScope scope(symbolic != given.end() ? symbolic->impl().tracer.get() : current_tracer());
  const auto as_data = [](const Tensor& x) {
    Value value(x);
    value.is_data = true;
    return value;
  };
  Interpreter interpreter(model, is_training);
  for (size_t i = 0; i < cells.size(); ++i) interpreter.set(cell_ids_[i], as_data(cells[i]));
  Values arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    require_declared(model.inputs[i], given[i]);
    arguments.push_back(as_data(given[i].value()));
  }
  const Values results = interpreter.run(model.graph, arguments);
  check<UnsupportedError>(std::ranges::none_of(results, &Value::is_sequence), "Brim lacks outputs of sequence type");
  // A cell that is also an output must not be changed through it.
  return values_of(results.tensors());
}

bool is_onnx(std::string_view name, std::string_view start) {
  // A .brim file starts with a length of 8 bytes, and an ONNX model with its version and more fields.
  return name.ends_with(".onnx") || (start.size() >= 8 && start[0] == 8 && start.substr(4, 4) != std::string(4, '\0'));
}

bool is_onnx_file(const std::string& path) {
  const InputFile file(path);
  return is_onnx(path, file.read_text(0, std::min<int64_t>(8, file.size()), "its start"));
}

nn::LoadedModule import_bytes(std::string_view bytes, const ImportOptions& options) {
  return import_from(InputFile(options.path.empty() ? "the ONNX model" : options.path, bytes), options);
}

nn::LoadedModule import_file(const ImportOptions& options) { return import_from(InputFile(options.path), options); }

const Source& source_of(const nn::LoadedModule& module) { return ImportedModel::of(module).source; }

}  // namespace brim::detail::onnx
