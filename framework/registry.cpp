#include <map>

#include "brim/framework/invoke.h"
#include "brim/framework/op.h"
#include "brim/framework/runtime/fork.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace detail {
namespace {

struct Registry {
  Mutex mutex;
  std::map<std::string, std::shared_ptr<const Op>, std::less<>> prototypes;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

std::shared_ptr<const Op> find_prototype(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().prototypes.find(name);
  return found == registry().prototypes.end() ? nullptr : found->second;
}

void set_attribute(Op& op, std::string_view name, const AttributeValue& value) {
  std::vector<std::string_view> names;
  for (const Attribute& attribute : op.attributes()) {
    if (attribute.name == name) return attribute.set(op.name(), value);
    names.push_back(attribute.name);
  }
  fail("{}: there is no attribute '{}'; it has {}", op.name(), name, names.empty() ? "none" : comma_separated(names));
}

}  // namespace

void register_op(std::shared_ptr<const Op> prototype) {
  const std::lock_guard lock(registry().mutex);
  const std::string name(prototype->name());
  check(registry().prototypes.emplace(name, std::move(prototype)).second, "operator '{}' is registered twice", name);
}

bool is_registered(std::string_view name) { return find_prototype(name) != nullptr; }

std::shared_ptr<Op> make_op(std::string_view name, const AttributeValues& attributes) {
  const auto prototype = find_prototype(name);
  check(prototype != nullptr, "there is no operator '{}'; list_ops() names them all", name);
  std::shared_ptr<Op> op = prototype->clone();
  for (const auto& [key, value] : attributes) set_attribute(*op, key, value);
  return op;
}

}  // namespace detail

Tensors invoke(std::string_view name, const Tensors& inputs, const AttributeValues& attributes) {
  const std::shared_ptr<detail::Op> op = detail::make_op(name, attributes);
  const detail::Traits traits = op->traits();
  if (!traits.attribute_input.empty() && std::ssize(inputs) == traits.max_inputs + 1) {
    detail::set_attribute(*op, traits.attribute_input, Shape::from_tensor(inputs.back()));
    return detail::invoke(*op, std::span(inputs).first(traits.max_inputs));
  }
  return detail::invoke(*op, inputs);
}

std::vector<std::string> list_ops() {
  const std::lock_guard lock(detail::registry().mutex);
  std::vector<std::string> names;
  names.reserve(detail::registry().prototypes.size());
  for (const auto& [name, prototype] : detail::registry().prototypes) names.push_back(name);
  return names;
}

}  // namespace brim
