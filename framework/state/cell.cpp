#include "brim/framework/state/cell.h"

#include "brim/framework/invoke.h"
#include "brim/framework/state/cell_lock.h"
#include "brim/framework/state/deep_copy.h"
#include "brim/framework/tracing.h"
#include "brim/framework/util/check.h"

namespace brim {
namespace detail {
namespace {

thread_local CellValues* innermost_values = nullptr;
std::atomic<uint64_t> form_change_count = 1;

bool have_same_form(const TensorImpl* a, const TensorImpl* b) {
  if (a == nullptr || b == nullptr) return a == b;
  return a->array.dtype == b->array.dtype && a->array.device == b->array.device && a->array.sizes == b->array.sizes &&
         (a->history == nullptr) == (b->history == nullptr);
}

}  // namespace

CellValues::CellValues(Map& values, Use use)
    : values_(values), use_(use), outer_(std::exchange(innermost_values, this)) {}

CellValues::~CellValues() { innermost_values = outer_; }

Tensor CellValues::read(Cell& cell) {
  const auto found = values_.find(cell.shared_from_this());
  if (use_ == Use::repeat && found != values_.end()) return found->second;
  Tensor value = outer_ != nullptr ? outer_->read(cell) : cell.load();
  values_.try_emplace(cell.shared_from_this(), value);
  return value;
}

void CellValues::write(Cell& cell, const Tensor& value) {
  if (use_ == Use::note) return outer_ != nullptr ? outer_->write(cell, value) : cell.store(value);
  values_[cell.shared_from_this()] = value.defined() ? with_history(value, cell.leaf()) : Tensor();
}

Tensor Cell::read() {
  Tracer* tracer = is_local_ ? nullptr : current_tracer();
  if (tracer != nullptr) return tracer->read(shared_from_this());
  return innermost_values != nullptr && !is_local_ ? innermost_values->read(*this) : load();
}

void Cell::write(const Tensor& value) {
  if (is_local_) return store(value);
  Tracer* tracer = current_tracer();
  if (tracer == nullptr && value.defined()) tracer = value.impl().tracer.get();
  if (tracer == nullptr) return innermost_values != nullptr ? innermost_values->write(*this, value) : store(value);
  tracer->write(shared_from_this(), value);
}

Tensor Cell::load() const {
  const std::lock_guard lock(mutex_);
  return Tensor(value_.impl_pointer());  // not a copy of the handle, which a trace would then watch
}

void Cell::replace(const Tensor& value) {
  if (!have_same_form(value_.impl_pointer().get(), value.impl_pointer().get())) ++form_change_count;
  value_ = Tensor(value.impl_pointer());
}

uint64_t Cell::form_changes() { return form_change_count; }

void Cell::drop_value() {
  const std::lock_guard lock(mutex_);
  replace(Tensor());
}

void Cell::store(const Tensor& value) {
  std::optional<CellLock> update;
  if (!CellLock::start_storing()) update.emplace(Cells{this}).start_storing();
  const std::lock_guard lock(mutex_);
  replace(value.defined() ? with_history(value, leaf_) : Tensor());
  ++version_;
}

std::unique_lock<Mutex> Cell::lock_if_sole(const Tensor& value) const {
  CellLock::start_storing();
  std::unique_lock lock(mutex_, std::try_to_lock);
  const auto& storage = value.impl().storage;
  const bool is_sole = lock && value_.impl_pointer() == value.impl_pointer() && value.impl_pointer().use_count() == 2 &&
                       storage && storage.use_count() == 1;
  return is_sole ? std::move(lock) : std::unique_lock<Mutex>();
}

uint64_t Cell::version() const {
  const std::lock_guard lock(mutex_);
  return version_;
}

uint64_t Cell::next_birth() {
  static std::atomic<uint64_t> count = 0;
  return count++;
}

std::shared_ptr<History> Cell::leaf() const {
  const std::lock_guard lock(mutex_);
  return leaf_;
}

void Cell::set_leaf(const std::shared_ptr<History>& leaf) {
  const std::lock_guard lock(mutex_);
  if (!first_leaf_) first_leaf_ = leaf;
  leaf_ = leaf ? first_leaf_ : nullptr;
  replace(with_history(value_, leaf_));
}

std::shared_ptr<Cell> Cell::gradient() {
  const std::lock_guard lock(mutex_);
  if (!gradient_) gradient_ = std::make_shared<Cell>(Tensor(), is_local_, birth_);
  return gradient_;
}

Tensor make_cell(const Tensor& value) {
  // Under a trace even a constant becomes a value of the graph, so that the new cell is local.
  const Tensor content = current_tracer() != nullptr ? brim::invoke("detach", {value})[0] : value.detach();
  auto impl = std::make_shared<TensorImpl>();
  impl->array = array_of(content);
  impl->array.data = nullptr;
  // A local cell's sizes are symbolic, and stay those of its first value.
  impl->tracer = content.impl().tracer;
  impl->graph_value = content.impl().graph_value;
  impl->cell = std::make_shared<Cell>(content, is_symbolic(content));
  return Tensor(std::move(impl));
}

void retype_cell(const Tensor& cell, const Tensor& value) {
  check(current_tracer() == nullptr, "to: a cell cannot change its dtype or device under a trace");
  cell.impl().array.dtype = value.dtype();
  cell.impl().array.device = value.device();
  cell.impl().cell->store(value);
}

CellHandle::CellHandle(const CellHandle& other)
    : Tensor(DeepCopy::of(other.impl_pointer(),
                          [&] { return make_cell(other).requires_grad_(other.requires_grad()).impl_pointer(); })) {
  other.note_use();
  link_.construct(this, other.link_, false);
}

CellHandle::CellHandle(CellHandle&& other) noexcept : Tensor(other.impl_pointer()) {
  link_.construct(this, other.link_, true);
}

// Only a move into a plain Tensor leaves a linked handle empty.
CellHandle::~CellHandle() {
  if (!impl_pointer()) link_.mark_sliced();
}

CellHandle& CellHandle::operator=(const CellHandle& other) & {
  if (this == &other) return *this;
  Tensor::operator=(other);
  link_.assign(this, this, other.link_, false);
  return *this;
}

CellHandle& CellHandle::operator=(CellHandle&& other) & noexcept {
  if (this == &other) return *this;
  Tensor::operator=(other);
  link_.assign(this, this, other.link_, true);
  return *this;
}

}  // namespace detail

bool Tensor::is_cell() const {
  note_use();
  return impl().cell != nullptr;
}

Tensor Tensor::value() const { return is_cell() ? impl_->cell->read() : *this; }

uint64_t Tensor::version() const { return is_cell() ? impl_->cell->version() : 0; }

Buffer::Buffer(const Tensor& value) : CellHandle(detail::make_cell(value)) {}

}  // namespace brim
