#include "brim/ops/define.h"

#include <set>

#include "brim/framework/util/check.h"

namespace brim::detail {

void check_attributes_cover(const Op& op, size_t members) {
  std::set<std::string_view> names;
  std::set<const void*> addresses;
  const auto address_of = []<class Member>(const Member& member) -> const void* {
    if constexpr (std::is_same_v<Member, Choice>) {
      return member.index;
    } else {
      return member;
    }
  };
  for (const auto& [name, member] : op.read_attributes()) {
    check<Error>(names.insert(name).second && addresses.insert(std::visit(address_of, member)).second,
                 "{}: in attributes(), '{}' repeats a name or a member", op.name(), name);
  }
  check<Error>(names.size() + op.traits().unsaved_members == members,
               "{}: it has {} members, and attributes() names {}; graphs and files would lose the others", op.name(),
               members, names.size());
}

}  // namespace brim::detail
