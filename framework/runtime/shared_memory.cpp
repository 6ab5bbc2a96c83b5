#include "brim/framework/runtime/shared_memory.h"

namespace brim::detail {
namespace {

/// The deleter of a borrowed tensor's null storage.
struct Lender {
  std::shared_ptr<void> owner;
  bool is_writable;

  void operator()(Storage* /*null*/) { owner = nullptr; }
};

const Lender* lender_of(const Tensor& value) { return std::get_deleter<Lender>(value.impl().storage); }

}  // namespace

Tensor borrow(Array array, std::shared_ptr<void> owner, bool is_writable) {
  return share(std::move(array), {static_cast<Storage*>(nullptr), Lender{std::move(owner), is_writable}});
}

Loan::Loan(Tensor value) : value_(std::move(value)) {
  if (Storage* storage = value_.impl().storage.get()) ++storage->loans;
}

Loan::~Loan() {
  if (Storage* storage = value_.impl().storage.get()) ++storage->returns;
}

bool is_read_only(const Tensor& value) {
  const Lender* lender = lender_of(value);
  return lender != nullptr ? !lender->is_writable : value.impl().storage == nullptr;
}

bool may_change(const Tensor& value) {
  const Storage* storage = value.impl().storage.get();
  return storage != nullptr ? storage->loans != storage->returns : lender_of(value) != nullptr;
}

uint32_t loan_count(const Tensor& value) { return value.impl().storage ? value.impl().storage->loans.load() : 0; }

}  // namespace brim::detail
