#pragma once

#include <algorithm>
#include <array>
#include <iterator>

#include "brim/framework/tensor.h"

namespace brim::data {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  /// A new order for each pass, drawn from the generator that `manual_seed` sets.
  bool shuffle = false;
  /// Leaves out a last batch that is not full.
  bool drop_last = false;
};

}  // namespace brim::data

namespace brim::detail {

/// A DataLoader for any number of tensors.
class Batches {
 public:
  Batches(Tensors tensors, const data::DataLoaderOptions& options);

  int64_t size() const;
  /// The order of the samples for one pass; undefined for their own.
  Tensor draw_order() const;
  Tensors batch(int64_t index, const Tensor& order) const;

 private:
  Tensors tensors_;
  data::DataLoaderOptions options_;
  int64_t samples_ = 0;
};

}  // namespace brim::detail

namespace brim::data {

/// Cuts tensors into batches along their first axis:
///
///     data::DataLoader loader({images, labels}, {.batch_size = 128, .shuffle = true});
///     for (auto [x, y] : loader) ...
template <size_t Count>
class DataLoader {
 public:
  using Batch = std::array<Tensor, Count>;

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = int64_t;

    explicit Iterator(const detail::Batches& batches) : batches_(&batches), order_(batches.draw_order()) {}

    Batch operator*() const {
      Batch batch;
      std::copy_n(batches_->batch(index_, order_).begin(), Count, batch.begin());
      return batch;
    }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    void operator++(int) { ++index_; }
    bool operator==(std::default_sentinel_t /*end*/) const { return index_ >= batches_->size(); }

   private:
    const detail::Batches* batches_;
    Tensor order_;
    int64_t index_ = 0;
  };

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): only an array's length is deduced from a braced list
  explicit DataLoader(const Tensor (&tensors)[Count], const DataLoaderOptions& options = {})
      : batches_(Tensors(tensors, tensors + Count), options) {}

  /// The number of batches in a pass.
  int64_t size() const { return batches_.size(); }
  Iterator begin() const { return Iterator(batches_); }
  std::default_sentinel_t end() const { return {}; }

 private:
  detail::Batches batches_;
};

}  // namespace brim::data
