#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>

namespace brim {

/// A vector that holds its first N elements inline, so that shapes and argument lists cost no allocation.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): defaulting would zero the inline storage
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) {
    if (!copy_bytes(other)) append(other.begin(), other.end());
  }
  SmallVector(SmallVector&& other) noexcept { steal(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      append(other.begin(), other.end());
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      steal(other);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    reserve(size_ + 1);
    std::construct_at(end(), std::move(value));
    ++size_;
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  void clear() {
    std::destroy(begin(), end());
    size_ = 0;
  }
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    reserve(count);
    std::uninitialized_fill(end(), data_ + count, value);
    size_ = count;
  }
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size_ + std::distance(first, last));
    for (T* slot = end(); first != last; ++first, ++size_) std::construct_at(slot++, *first);
  }
  void insert_at(size_t position, T value) {
    push_back(std::move(value));
    std::rotate(begin() + position, end() - 1, end());
  }
  void erase_at(size_t position) {
    std::move(begin() + position + 1, end(), begin() + position);
    pop_back();
  }
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]]
      grow(std::max(count, 2 * capacity_));
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  [[gnu::noinline]] void grow(size_t capacity) {
    T* bigger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), bigger);
    const size_t count = size_;
    release();
    data_ = bigger;
    size_ = count;
    capacity_ = capacity;
  }
  void release() {
    clear();
    if (data_ != inline_data()) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_data();
    capacity_ = N;
  }
  void steal(SmallVector& other) {
    if (other.data_ != other.inline_data()) {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    } else {
      if (!copy_bytes(other)) size_ = std::uninitialized_move(other.begin(), other.end(), data_) - data_;
      other.clear();
    }
  }
  /// A few moves of a fixed size are quicker than a loop over the elements in use.
  bool copy_bytes(const SmallVector& other) {
    if (!std::is_trivially_copyable_v<T> || sizeof(inline_) > 64 || other.empty() || other.capacity_ > N) return false;
    std::memcpy(inline_, other.inline_, sizeof(inline_));
    size_ = other.size_;
    return true;
  }

  T* data_ = inline_data();
  size_t size_ = 0;
  size_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression): T may be a pointer
};

}  // namespace brim
