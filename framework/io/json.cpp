#include "brim/framework/io/json.h"

namespace brim::detail {
namespace {

constexpr int deepest_nesting = 64;

/// The library's parser is iterative, but copying and printing what it returns are not.
void check_nesting(std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < source.size(); ++i) {
    const char c = source[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    check(depth <= deepest_nesting, "its JSON is nested more than {} levels deep", deepest_nesting);
  }
}

}  // namespace

Json parse_json(std::string_view source) {
  check_nesting(source);
  try {
    return Json::parse(source);
  } catch (const Json::exception& error) {
    fail("its JSON is malformed: {:.200}", error.what());
  }
}

bool is_utf8(std::string_view bytes) {
  // The two ways differ only where there is something to mend.
  const Json name = bytes;
  return name.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         name.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string dump_json(const Json& json, int indent) {
  try {
    return json.dump(indent);
  } catch (const Json::exception& error) {
    fail("a name is not valid UTF-8: {}", error.what());
  }
}

const Json& field(const Json& object, const char* key) {
  check(object.is_object() && object.contains(key), "field '{}' is missing", key);
  return object[key];
}

const Json& list_field(const Json& object, const char* key) {
  const Json& value = field(object, key);
  check(value.is_array(), "field '{}' must be a list", key);
  return value;
}

const std::string& string_field(const Json& object, const char* key) {
  const Json& value = field(object, key);
  check(value.is_string(), "field '{}' must be a string", key);
  return value.get_ref<const std::string&>();
}

int64_t to_integer(const Json& number, std::string_view what) {
  check(number.is_number_integer() && !(number.is_number_unsigned() && number.get<int64_t>() < 0) &&
            number.get<int64_t>() != any_size,
        "'{}' holds something other than a 64-bit integer", what);
  return number.get<int64_t>();
}

Ints integers_field(const Json& object, const char* key) {
  Ints numbers;
  for (const Json& number : list_field(object, key)) numbers.push_back(to_integer(number, key));
  return numbers;
}

}  // namespace brim::detail
