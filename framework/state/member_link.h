#pragma once

#include <functional>
#include <memory>
#include <typeinfo>
#include <vector>

// A module is a handle, so each copy of it has its own copy of a member such as `nn::Linear fc`, besides the one in
// the list that they share. Links keep all these equal, and leave alone a copy that was taken out of the module.
namespace brim::detail {

class MemberLink;

/// One name in a module. `value` and `handle` point to a Module, or to a CellHandle.
struct Place {
  /// Of the handles that are linked to it.
  const std::type_info* type;
  /// Null if that type cannot be assigned.
  void (*copy)(void* handle, const void* value);
  /// Puts a copy of `value` into the module's list, and calls `spread`.
  std::function<void(const void* value)> replace;
  std::vector<MemberLink*> links;
  /// The cell's handle was moved into a plain Tensor, which no link follows.
  bool is_sliced = false;

  /// With an `owner`, only the members of that module handle count.
  bool has_links(const void* owner = nullptr) const;
  /// Gives `value` to the linked handles.
  void spread(const void* value);
  void unlink_all();

  // What happens to the module handle `from`, just before it happens to its members.
  void owner_copied(const void* from, const void* to);
  void owner_moved(const void* from, const void* to);
  void owner_overwritten(const void* from);
};

/// Part of a handle, whose constructors and assignments call the matching function.
class MemberLink {
 public:
  MemberLink() = default;
  MemberLink(const MemberLink&) = delete;
  MemberLink& operator=(const MemberLink&) = delete;
  ~MemberLink();

  /// Makes `handle` the member of `owner` for a new place.
  void start(void* handle, const void* owner, const std::shared_ptr<Place>& place);

  void construct(void* handle, const MemberLink& source, bool is_move);
  /// If `handle` is a member, `value` takes its place in the module.
  void assign(void* handle, const void* value, const MemberLink& source, bool is_move);
  void mark_sliced() const;

 private:
  friend struct Place;

  void attach(void* handle, const void* owner, std::shared_ptr<Place> place) const;
  void detach() const;
  bool follows_owner(void* handle, const MemberLink& source) const;
  void take_over(void* handle, const MemberLink& source) const;

  // Mutable, because the methods of a module are const.
  mutable std::shared_ptr<Place> place_;
  mutable void* handle_ = nullptr;
  mutable const void* owner_ = nullptr;
  mutable const void* former_owner_ = nullptr;
  /// Such a handle gets no new values. If it is assigned, as in a swap, it is the member again.
  mutable bool is_moved_from_ = false;
};

}  // namespace brim::detail
