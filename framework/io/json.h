#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "brim/framework/util/check.h"
#include "brim/framework/util/ints.h"

namespace brim::detail {

using Json = nlohmann::json;

/// Throws a ValueError on bad syntax, and on nesting that is deeper than any of Brim's files needs.
Json parse_json(std::string_view source);
/// Throws a ValueError if a string is not UTF-8.
std::string dump_json(const Json& json, int indent = -1);

bool is_utf8(std::string_view bytes);

// The library's own conversions would turn 1.5 into 1, and its errors do not name the field.
const Json& field(const Json& object, const char* key);
const Json& list_field(const Json& object, const char* key);
const std::string& string_field(const Json& object, const char* key);
int64_t to_integer(const Json& number, std::string_view what);
Ints integers_field(const Json& object, const char* key);

}  // namespace brim::detail
