// Prints docs/operators.md from the registry.

#include <brim/framework/invoke.h>
#include <brim/framework/op.h>
#include <brim/framework/util/check.h>

#include <iostream>

namespace {

using namespace brim;
using namespace brim::detail;

constexpr const char* introduction = R"(# Operators

These are the operators that `invoke` calls by name, and that the nodes of a [`.brim` file](file-format.md) name. The
other tensor functions and the layers are composed of them. `./dev operators` writes this page from their definitions.

```python
import brim

print(brim.invoke("pad", [brim.arange(3)], widths=[1, 1], mode="reflect"))  # [1, 0, 1, 2, 1]
```

An attribute is shown with its type and default. A *size* is an integer that a graph may compute, and *sizes* is a list
of them. No gradient passes through an operator that has none.

| operator | inputs | gradient | attributes |
| --- | --- | --- | --- |
)";

struct TypeAndDefault {
  static std::string list(const auto& items) { return text("`[{}]`", comma_separated(items)); }

  std::string operator()(const bool* value) const { return text("bool, `{}`", *value); }
  std::string operator()(const int64_t* value) const { return text("integer, `{}`", *value); }
  std::string operator()(const double* value) const { return text("real, `{}`", *value); }
  std::string operator()(const Scalar* value) const { return text("number, `{}`", *value); }
  std::string operator()(const Dim* value) const { return text("size, `{}`", value->hint()); }
  std::string operator()(const DType* value) const { return text("dtype, `{}`", *value); }
  std::string operator()(const Device* value) const { return text("device, `{}`", *value); }
  std::string operator()(const std::string* value) const { return text("string, `\"{}\"`", *value); }
  std::string operator()(const Ints* values) const { return "integers, " + list(*values); }
  std::string operator()(const Shape* values) const { return "sizes, " + list(values->hints()); }
  std::string operator()(const std::vector<Scalar>* values) const { return "numbers, " + list(*values); }
  std::string operator()(const Subgraph* /*body*/) const { return "graph"; }
  std::string operator()(const Choice& choice) const {
    return text("one of {}; `{}`", comma_separated(choice.names), choice.names[*choice.index]);
  }
};

std::string input_count(const Traits& traits) {
  if (traits.max_inputs == Traits::unlimited) return text("{} or more", traits.min_inputs);
  if (traits.max_inputs == traits.min_inputs) return text("{}", traits.min_inputs);
  return text("{} to {}", traits.min_inputs, traits.max_inputs);
}

std::string row(const Op& op) {
  std::string attributes;
  for (const Attribute& attribute : op.read_attributes()) {
    attributes += text("{}`{}`: {}{}", attributes.empty() ? " " : "<br>", attribute.name,
                       std::visit(TypeAndDefault(), attribute.member),
                       attribute.name == op.traits().attribute_input ? "; or one more input" : "");
  }
  return text("| `{}` | {} | {} |{} |\n", op.name(), input_count(op.traits()), op.is_differentiable() ? "yes" : "none",
              attributes);
}

}  // namespace

int main() try {
  std::cout << introduction;
  for (const std::string& name : list_ops()) std::cout << row(*make_op(name, {}));
} catch (const std::exception& error) {
  std::cerr << "operator_reference: " << error.what() << '\n';
  return 1;
}
