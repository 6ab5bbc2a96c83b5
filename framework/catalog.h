#pragma once

#include <any>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "brim/framework/runtime/startup.h"
#include "brim/framework/tensor.h"
#include "brim/framework/util/fields.h"

// The functions and classes that Python and ONNX take from the library. Each is published by the source that defines
// it, and the build writes its Python form from that: see python_bindings/write_modules.py.
namespace brim::detail {

enum class Section : uint8_t { functions, functional, fft, linalg, layers, optimizers, schedules };

struct Entry {
  /// Gets a field for each argument and option, the options at their defaults, and writes the caller's values there.
  /// To read the names, types and defaults without making a call, it returns false.
  using Fill = std::function<bool(const Fields&)>;

  Section section;
  std::string name;
  /// The arguments that are in no option struct, as Python spells them: "input, weight, bias=None". Name an option only
  /// to put "*" after it, or to respell its default. Any other name, such as `inplace`, is a flag that has no effect.
  std::string arguments;
  std::string doc;
  /// Lets `Fill` set the arguments, and calls. Gives a Tensor, Tensors, or a `shared_ptr` to the section's base class.
  /// The fields of plain arguments have no name: Python takes those from `arguments`, in order.
  std::function<std::any(const Fill&)> call = {};
  /// An elementwise function has one of these in place of `call`, and Python calls it directly.
  Tensor (*unary)(const Tensor&) = nullptr;
  Tensor (*binary)(const Operand&, const Operand&) = nullptr;
  /// The ONNX operator that has the inputs, attributes and meaning of the operator with this name.
  std::string_view onnx = {};
  /// The Python class to derive from, if not the section's.
  std::string_view base = {};
  /// As in PyTorch, one size reads back as a tuple of so many: with 2, `Conv2d(1, 1, 3).kernel_size` is (3, 3).
  int tuple_length = 0;
  /// For a function that gives a struct of tensors, their names: "Q, R". For one that gives Tensors, "any".
  std::string_view results = {};
};

std::deque<Entry>& catalog();

/// A struct of tensors becomes a list of them.
template <class Result>
std::any published_result(Result result) {
  if constexpr (std::is_aggregate_v<Result>) {
    return std::apply([](const auto&... parts) { return Tensors{parts...}; }, tie_fields(result));
  } else {
    return result;
  }
}

template <class Result, class... Args>
Entry& publish(Section section, std::string name, std::string arguments, Result (*function)(Args...), std::string doc) {
  const auto call = [function](const Entry::Fill& fill) {
    std::tuple<std::decay_t<Args>...> values{std::decay_t<Args>{}...};
    Fields fields;
    const auto add = [&]<class T>(T& value) {
      if constexpr (std::is_aggregate_v<T>) {
        fields = fields_of(value, std::move(fields));
      } else {
        fields.push_back({"", &typeid(T), static_cast<void*>(&value)});
      }
    };
    std::apply([&](auto&... each) { (add(each), ...); }, values);
    return fill(fields) ? published_result(std::apply(function, values)) : std::any();
  };
  Entry& entry = catalog().emplace_back(Entry{section, std::move(name), std::move(arguments), std::move(doc), call});
  if (std::is_same_v<Result, Tensors>) entry.results = "any";
  return entry;
}

void publish_unary(const char* name, decltype(Entry::unary) function, const char* doc, const char* onnx = "");
void publish_binary(const char* name, decltype(Entry::binary) function, const char* doc, const char* onnx = "");

/// What a value of an enum is called. Several names may mean one value, and the first is the one that is shown.
struct Spelling {
  template <class Enum>
  Spelling(std::string_view spelt, Enum meaning) : name(spelt), type(&typeid(Enum)), value(uint8_t(meaning)) {
    static_assert(sizeof(Enum) == 1);
  }

  std::string_view name;
  const std::type_info* type;
  uint8_t value;
};

/// For every argument of this name and of their type.
void publish_spellings(std::string_view argument, std::vector<Spelling> spellings);
/// Null if none were published.
const std::vector<Spelling>* spellings_of(std::string_view argument, const std::type_info& type);
std::string_view spell(const std::vector<Spelling>& spellings, uint8_t value);
uint8_t parse_spelling(std::string_view argument, const std::vector<Spelling>& spellings, std::string_view name);

}  // namespace brim::detail
