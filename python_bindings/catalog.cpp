// Binds the catalog's entries. write_modules.py reads their signatures, and the code that it writes calls them.

#include "brim/framework/catalog.h"

#include <nanobind/stl/shared_ptr.h>

#include <sstream>

#include "bindings.h"
#include "brim/optim/lr_scheduler.h"
#include "fields.h"
#include "module.h"

namespace brim::python {
namespace {

/// An entry, with what each call would otherwise look up.
struct Published {
  explicit Published(const detail::Entry& given) : entry(&given) {
    if (!entry->call) return;
    std::istringstream listed(entry->arguments);
    // A dry run, which lists the fields and calls nothing.
    entry->call([&](const detail::Fields& fields) {
      for (detail::Field field : fields) {
        std::string word(field.name);
        const bool is_option = !word.empty();
        // A default such as (-2, -1) comes in two pieces.
        while (word.empty() || word == "*" || (word.ends_with(')') && word.find('=') == std::string::npos)) {
          check(!std::getline(listed >> std::ws, word, ',').fail(), "{}: an argument has no name", entry->name);
        }
        field.name = names.emplace_back(word.substr(0, word.find('=')));
        types.push_back(type_of(field));
        refuses_none.push_back(!is_option && field.name == word && field.as<Tensor>() != nullptr);
        skips_none.push_back(word.ends_with("=None") && detail::spellings_of(field.name, *field.type) != nullptr);
        if (is_option) defaults[names.back().c_str()] = types.back().get(field.value);
      }
      return false;
    });
  }

  /// Takes a value for each of `names`.
  nb::object operator()(const nb::args& values) const {
    const std::any result = entry->call([&](const detail::Fields& fields) {
      check(values.size() == fields.size(), "{}: takes {} arguments", entry->name, fields.size());
      for (size_t i = 0; i < fields.size(); ++i) {
        const nb::handle value = values[i];
        if (refuses_none[i] && value.is_none())
          fail<TypeError>("{}: {} must be a tensor, not None", entry->name, names[i]);
        if (skips_none[i] && value.is_none()) continue;
        set_field({names[i], fields[i].type, fields[i].value}, types[i], value);
      }
      return true;
    });
    if (const auto* tensor = std::any_cast<Tensor>(&result)) return nb::cast(*tensor);
    if (const auto* tensors = std::any_cast<Tensors>(&result)) return one_or_tuple(*tensors);
    if (const auto* layer = std::any_cast<std::shared_ptr<nn::Module>>(&result)) return nb::cast(Native(*layer));
    if (const auto* optimizer = std::any_cast<std::shared_ptr<optim::Optimizer>>(&result)) return nb::cast(*optimizer);
    return nb::cast(std::any_cast<std::shared_ptr<optim::lr_scheduler::LRScheduler>>(result));
  }

  const detail::Entry* entry;
  std::deque<std::string> names;  // `types` refer to them, so they must not move
  std::vector<FieldType> types;
  std::vector<bool> refuses_none;
  std::vector<bool> skips_none;  // there None stands for the first value of an enum
  nb::dict defaults;
};

}  // namespace

void bind_catalog(Scopes& scopes) {
  nb::class_<Published>(scopes.detail, "Entry")
      .def("__call__", &Published::operator(), nb::sig("def __call__(self, *values: typing.Any) -> typing.Any"))
      .def_prop_ro("name", [](const Published& self) { return self.entry->name; })
      .def_prop_ro("arguments", [](const Published& self) { return self.entry->arguments; })
      .def_prop_ro("doc", [](const Published& self) { return self.entry->doc; })
      .def_prop_ro("onnx", [](const Published& self) { return std::string(self.entry->onnx); })
      .def_prop_ro("base", [](const Published& self) { return std::string(self.entry->base); })
      .def_prop_ro("results", [](const Published& self) { return std::string(self.entry->results); })
      .def_prop_ro("tuple_length", [](const Published& self) { return self.entry->tuple_length; })
      .def_prop_ro("is_elementwise", [](const Published& self) { return !self.entry->call; })
      .def_prop_ro("names", [](const Published& self) { return std::vector(self.names.begin(), self.names.end()); })
      .def("annotation", [](const Published& self, size_t i) { return self.types.at(i).annotation; })
      .def_ro("defaults", &Published::defaults);

  scopes.detail.def(
      "catalog",
      [](const std::string& section) {
        const auto wanted = parse_choice<detail::Section>(
            "section", section, {"functions", "functional", "fft", "linalg", "layers", "optimizers", "schedules"});
        nb::dict entries;
        for (const detail::Entry& entry : detail::catalog()) {
          if (entry.section == wanted)
            entries[entry.name.c_str()] = nb::cast(new Published(entry), nb::rv_policy::take_ownership);
        }
        return entries;
      },
      nb::sig("def catalog(section: str, /) -> dict[str, Entry]"));
}

}  // namespace brim::python
