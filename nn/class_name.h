#pragma once

#include <string>
#include <typeinfo>

namespace brim::detail {

/// As the source spells it, without its namespaces.
std::string class_name(const std::type_info& type);

}  // namespace brim::detail
