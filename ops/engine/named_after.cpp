#include "brim/ops/named_after.h"

#include <typeinfo>

#include "brim/framework/util/check.h"

namespace brim::detail {

void rethrow_as(std::string_view function) {
  try {
    throw;
  } catch (const Error& error) {
    std::string_view message = error.what();
    const size_t end_of_name = message.find(": ");
    if (end_of_name < message.find(' ')) message.remove_prefix(end_of_name + 2);
    if (typeid(error) == typeid(TypeError)) fail<TypeError>("{}: {}", function, message);
    if (typeid(error) == typeid(ValueError)) fail("{}: {}", function, message);
    throw;
  }
}

}  // namespace brim::detail
