#pragma once

#include <algorithm>
#include <array>
#include <iterator>
#include <memory>
#include <optional>

#include "brim/data/dataset.h"
#include "brim/framework/error.h"

namespace brim::data {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  /// A new order for each pass, drawn from the generator that `manual_seed` sets.
  bool shuffle = false;
  /// Leaves out a last batch that is not full.
  bool drop_last = false;
  /// How many threads make the next batches of a dataset ahead. It changes no result.
  int64_t num_workers = 0;
  /// For a dataset. By default `default_collate`.
  Collate collate_fn = {};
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
    /// For a dataset: the seed of that pass's samples.
    Tensor seed;
  };

  class Lease;
  class Prefetcher;

  /// It ends with its last copy, if it has not run out before.
  struct Pass {
    uint64_t number;
    int64_t first_batch;
    Tensor order;  // of this shard's samples; undefined for their own
    std::shared_ptr<const Lease> lease;
    Tensor seed;
    std::shared_ptr<Prefetcher> prefetcher;
  };

  Batches(Tensors tensors, const data::DataLoaderOptions& options);
  /// With no `dataset`, the caller makes the batches itself, with `samples_of`, `with_sample` and `note_taken`.
  Batches(std::shared_ptr<const data::Dataset> dataset, int64_t samples, const data::DataLoaderOptions& options);
  /// A loader with a position of its own, in this one's epoch.
  Batches sharded(const Shard& shard) const;

  int64_t size() const;
  int64_t samples() const { return samples_; }
  const data::DataLoaderOptions& options() const { return options_; }
  const Shard& shard() const { return shard_; }

  Pass begin() const;
  Tensors batch(const Pass& pass, int64_t index) const;
  bool is_lazy() const { return tensors_.empty(); }
  std::vector<int64_t> samples_of(const Pass& pass, int64_t index) const;
  /// Calls `make` off the tape, with the random numbers that belong to a sample in the pass with that seed, whatever
  /// thread asks and when. Those of sample `-1 - index` serve to collate a batch.
  static void with_sample(int64_t seed, int64_t sample, const std::function<void()>& make);
  void note_taken(const Pass& pass, int64_t index) const;
  /// Notes that the pass has moved on to a batch, or with `size()` to its end.
  void reach(const Pass& pass, int64_t index) const;

  Position position() const;
  /// A loader to save while an exception is handled: in it, the pass that was left early is still under way.
  Batches interrupted() const;
  /// Makes the next pass go on from there.
  void resume_at(Position position) const;

 private:
  struct Progress;

  Tensors load(const Pass& pass, int64_t index) const;
  int64_t own_samples() const;
  Tensor own_order(const Tensor& order) const;

  Tensors tensors_;
  std::shared_ptr<const data::Dataset> dataset_;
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
///
/// Or makes them from a dataset, whose batches have `Count` tensors: `data::DataLoader<2> loader(folder, {...})`.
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
      const Tensors tensors = batches_->batch(pass_, index_);
      if (tensors.size() != Count) {
        throw ValueError("DataLoader<" + std::to_string(Count) + ">: a batch has " + std::to_string(tensors.size()) +
                         " tensors");
      }
      Batch batch;
      std::copy_n(tensors.begin(), Count, batch.begin());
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
  /// It keeps a copy of the dataset.
  template <std::derived_from<Dataset> Samples>
  explicit DataLoader(const Samples& dataset, const DataLoaderOptions& options = {})
      : batches_(std::make_shared<const Samples>(dataset), dataset.size(), options) {}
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
