#include "brim/framework/catalog.h"

#include <algorithm>
#include <map>
#include <typeindex>

#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

auto& all_spellings() {
  static std::map<std::pair<std::string_view, std::type_index>, std::vector<Spelling>> instance;
  return instance;
}

}  // namespace

std::deque<Entry>& catalog() {
  static std::deque<Entry> entries;
  return entries;
}

void publish_unary(const char* name, decltype(Entry::unary) function, const char* doc, const char* onnx) {
  catalog().push_back({Section::functions, name, "x", doc, {}, function, nullptr, onnx});
}

void publish_binary(const char* name, decltype(Entry::binary) function, const char* doc, const char* onnx) {
  catalog().push_back({Section::functions, name, "x1, x2", doc, {}, nullptr, function, onnx});
}

void publish_spellings(std::string_view argument, std::vector<Spelling> spellings) {
  const std::type_index type = *spellings.front().type;
  all_spellings()[{argument, type}] = std::move(spellings);
}

const std::vector<Spelling>* spellings_of(std::string_view argument, const std::type_info& type) {
  const auto found = all_spellings().find({argument, type});
  return found == all_spellings().end() ? nullptr : &found->second;
}

std::string_view spell(const std::vector<Spelling>& spellings, uint8_t value) {
  const auto found = std::ranges::find(spellings, value, &Spelling::value);
  return found == spellings.end() ? "?" : found->name;
}

uint8_t parse_spelling(std::string_view argument, const std::vector<Spelling>& spellings, std::string_view name) {
  std::vector<std::string_view> others;
  for (const Spelling& spelling : spellings) {
    if (spelling.name == name) return spelling.value;
    others.push_back(spelling.name);
  }
  fail("{} must be one of {}, and is '{}'", argument, comma_separated(others), name);
}

}  // namespace brim::detail
