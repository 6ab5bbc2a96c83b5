#include "brim/framework/state/member_link.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "brim/framework/state/deep_copy.h"

namespace brim::detail {
namespace {

/// Threads may copy one module at once.
std::recursive_mutex links_mutex;

struct ExpectedCopy {
  const Place* place;
  const void* owner;
};

/// The members of a module that is being copied: the next copy of each belongs to the new module.
thread_local std::map<const MemberLink*, ExpectedCopy> expected_copies;
thread_local const Place* newest_place = nullptr;
thread_local const Place* spreading_place = nullptr;
thread_local const MemberLink* assigned_link = nullptr;

intptr_t offset(const void* handle, const void* owner) {
  return reinterpret_cast<intptr_t>(handle) - reinterpret_cast<intptr_t>(owner);
}

template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), earlier_(std::exchange(variable, value)) {}
  ~ScopedValue() { variable_ = earlier_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T earlier_;
};

}  // namespace

bool Place::has_links(const void* owner) const {
  const std::lock_guard lock(links_mutex);
  return std::ranges::any_of(links, [&](const MemberLink* link) {
    return !link->is_moved_from_ && (owner == nullptr || link->owner_ == owner);
  });
}

void Place::spread(const void* value) {
  const std::lock_guard lock(links_mutex);
  const ScopedValue<const Place*> scope(spreading_place, this);
  for (const MemberLink* link : std::vector(links)) {
    if (link != assigned_link && !link->is_moved_from_ && link->handle_ != value) copy(link->handle_, value);
  }
}

void Place::unlink_all() {
  const std::lock_guard lock(links_mutex);
  while (!links.empty()) links.back()->detach();
}

void Place::owner_copied(const void* from, const void* to) {
  const std::lock_guard lock(links_mutex);
  for (const MemberLink* link : links) {
    if (link->owner_ == from && !link->is_moved_from_) expected_copies[link] = {this, to};
  }
}

void Place::owner_moved(const void* from, const void* to) {
  const std::lock_guard lock(links_mutex);
  for (const MemberLink* link : links) {
    if (link->owner_ == from) link->former_owner_ = std::exchange(link->owner_, to);
  }
}

void Place::owner_overwritten(const void* from) {
  const std::lock_guard lock(links_mutex);
  for (const MemberLink* link : std::vector(links)) {
    if (link->owner_ == from) link->detach();
  }
}

MemberLink::~MemberLink() {
  if (!place_) return;
  const std::lock_guard lock(links_mutex);
  detach();
}

void MemberLink::mark_sliced() const {
  const std::lock_guard lock(links_mutex);
  if (place_) place_->is_sliced = true;
}

void MemberLink::attach(void* handle, const void* owner, std::shared_ptr<Place> place) const {
  detach();
  place->links.push_back(const_cast<MemberLink*>(this));
  place_ = std::move(place);
  handle_ = handle;
  owner_ = owner;
}

void MemberLink::detach() const {
  if (place_) std::erase(place_->links, this);
  place_ = nullptr;
  former_owner_ = nullptr;
  is_moved_from_ = false;
}

void MemberLink::start(void* handle, const void* owner, const std::shared_ptr<Place>& place) {
  const std::lock_guard lock(links_mutex);
  attach(handle, owner, place);
  newest_place = place.get();
}

/// Links `handle` if it gets the value of `source` because its whole module is copied or moved.
bool MemberLink::follows_owner(void* handle, const MemberLink& source) const {
  if (!source.place_) return false;
  if (source.former_owner_ != nullptr &&
      offset(handle, source.owner_) == offset(source.handle_, source.former_owner_)) {
    attach(handle, source.owner_, source.place_);
    source.detach();
    return true;
  }
  const auto expected = expected_copies.extract(&source);
  if (expected.empty() || expected.mapped().place != source.place_.get()) return false;
  attach(handle, expected.mapped().owner, DeepCopy::of(source.place_, [&] { return source.place_; }));
  return true;
}

void MemberLink::take_over(void* handle, const MemberLink& source) const {
  attach(handle, source.owner_, source.place_);
  source.is_moved_from_ = true;
}

void MemberLink::construct(void* handle, const MemberLink& source, bool is_move) {
  if (!source.place_) return;
  const std::lock_guard lock(links_mutex);
  if (!follows_owner(handle, source) && is_move && !source.is_moved_from_) take_over(handle, source);
}

void MemberLink::assign(void* handle, const void* value, const MemberLink& source, bool is_move) {
  if (!place_ && !source.place_) return;
  const std::lock_guard lock(links_mutex);
  if (follows_owner(handle, source) || (place_ && place_.get() == spreading_place)) return;
  // A handle that is given the result of `add_module` stands for the new name from then on.
  const bool is_free = !place_ || (!is_moved_from_ && source.place_.get() == newest_place);
  if (is_free && is_move && source.place_ && !source.is_moved_from_) return take_over(handle, source);
  if (!place_) return;

  const std::shared_ptr<Place> place = place_;
  if (is_moved_from_) {
    const void* owner = owner_;
    place->owner_overwritten(owner);
    attach(handle, owner, place);
  }
  const ScopedValue<const MemberLink*> scope(assigned_link, this);
  place->replace(value);
}

}  // namespace brim::detail
