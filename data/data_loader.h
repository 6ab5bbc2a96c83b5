#pragma once

#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <optional>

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

/// A DataLoader for any number of tensors. Its copies share their position.
class Batches {
 public:
  /// Takes every `count`th sample of a pass, from `index` on.
  struct Shard {
    int64_t index = 0;
    int64_t count = 1;
    /// Turns the order that this shard drew into the one that all of them follow.
    Tensor (*common_order)(const Tensor& drawn) = nullptr;
  };

  struct Position {
    int64_t epoch = 0;
    /// How many batches the latest pass has handed out, unless that pass has ended.
    std::optional<int64_t> taken;
    /// That pass's order, for all shards; undefined if it is not shuffled.
    Tensor order;
  };

  class Lease;

  /// It ends with its last copy, if it has not run out before.
  struct Pass {
    uint64_t number;
    int64_t first_batch;
    Tensor order;  // of this shard's samples; undefined for their own
    std::shared_ptr<const Lease> lease;
  };

  Batches(Tensors tensors, const data::DataLoaderOptions& options);
  /// A loader with a position of its own, in this one's epoch.
  Batches sharded(const Shard& shard) const;

  int64_t size() const;
  int64_t samples() const { return samples_; }
  const data::DataLoaderOptions& options() const { return options_; }
  const Shard& shard() const { return shard_; }

  Pass begin() const;
  Tensors batch(const Pass& pass, int64_t index) const;
  /// Notes that the pass has moved on to a batch, or with `size()` to its end.
  void reach(const Pass& pass, int64_t index) const;

  Position position() const;
  /// A loader to save while an exception is handled: in it, the pass that was left early is still under way.
  Batches interrupted() const;
  /// Makes the next pass go on from there.
  void resume_at(Position position) const;

 private:
  struct Progress;

  int64_t own_samples() const;
  Tensor own_order(const Tensor& order) const;

  Tensors tensors_;
  data::DataLoaderOptions options_;
  int64_t samples_ = 0;
  Shard shard_;
  std::shared_ptr<Progress> progress_;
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

    explicit Iterator(const detail::Batches& batches)
        : batches_(&batches), pass_(batches.begin()), index_(pass_.first_batch) {
      batches_->reach(pass_, index_);
    }

    Batch operator*() const {
      Batch batch;
      std::copy_n(batches_->batch(pass_, index_).begin(), Count, batch.begin());
      return batch;
    }
    Iterator& operator++() {
      batches_->reach(pass_, ++index_);
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return index_ >= batches_->size(); }

   private:
    const detail::Batches* batches_;
    detail::Batches::Pass pass_;
    int64_t index_;
  };

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): only an array's length is deduced from a braced list
  explicit DataLoader(const Tensor (&tensors)[Count], const DataLoaderOptions& options = {})
      : batches_(Tensors(tensors, tensors + Count), options) {}
  explicit DataLoader(detail::Batches batches) : batches_(std::move(batches)) {}

  /// The number of batches in a pass.
  int64_t size() const { return batches_.size(); }
  /// How many passes have run out or were left, as by `break`. A look at the first batch alone does not count.
  int64_t epoch() const { return batches_.position().epoch; }
  /// Starts a pass. After `load_checkpoint`, it goes on with the one that was under way.
  Iterator begin() const { return Iterator(batches_); }
  std::default_sentinel_t end() const { return {}; }

  const detail::Batches& impl() const { return batches_; }

 private:
  detail::Batches batches_;
};

}  // namespace brim::data
