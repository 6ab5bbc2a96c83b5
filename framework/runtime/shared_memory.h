#pragma once

#include "brim/framework/tensor_impl.h"

// Memory that another library can write to. Nothing that is computed from it may be kept for a later call.
namespace brim::detail {

/// A tensor over memory that `owner` keeps alive, and that its library may change.
Tensor borrow(Array array, std::shared_ptr<void> owner, bool is_writable);

/// Keeps a value alive while another library can write to it.
class Loan {
 public:
  explicit Loan(Tensor value);
  ~Loan();
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

 private:
  Tensor value_;
};

/// True for a mapped file, and for borrowed memory that came as read-only.
bool is_read_only(const Tensor& value);
/// True if it is borrowed or on loan.
bool may_change(const Tensor& value);
/// Differs after each loan, and so after any change that `may_change` no longer shows.
uint32_t loan_count(const Tensor& value);

}  // namespace brim::detail
