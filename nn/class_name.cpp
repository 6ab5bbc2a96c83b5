#include "brim/nn/class_name.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace brim::detail {

std::string class_name(const std::type_info& type) {
  const char* mangled = type.name();
  const std::unique_ptr<char, decltype(&std::free)> readable(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr),
                                                             &std::free);
  const std::string name = readable ? readable.get() : mangled;
  const size_t qualifier = name.rfind("::", name.find('<'));
  return qualifier == std::string::npos ? name : name.substr(qualifier + 2);
}

}  // namespace brim::detail
